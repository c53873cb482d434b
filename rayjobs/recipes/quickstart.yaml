description: All three methods on a small model and built-in questions, in minutes on a laptop.

values:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  target: HuggingFaceTB/SmolLM2-360M-Instruct  # the model that `model` drafts for
  dataset: arithmetic
  train_questions: 384
  test_questions: 200
  engine: transformers  # for so little work, vLLM takes longer to start than it saves

steps:
  # ConfTuner: learn from the model's own graded answers, then judge on questions it has not seen.
  training_answers:
    job: generate
    model: ${model}
    engine: ${engine}
    dataset: ${dataset}
    split: train
    limit: ${train_questions}
    max_tokens: 12
  train:
    job: train
    inputs: ${training_answers}
    model: ${model}
    loss: annealed  # the better loss in so few steps
    epochs: 1
    batch_size: 8
    validation: 0
  before:
    job: generate
    model: ${model}
    engine: ${engine}
    dataset: ${dataset}
    limit: ${test_questions}
    max_tokens: 12
  after:
    job: score
    inputs: ${before}
    model: ${model}
    adapter: ${train}
  evaluate:
    job: evaluate
    inputs: ["${before}", "${after}"]

  # CDG: sample each question several times, and vote.
  samples:
    job: generate
    model: ${model}
    engine: ${engine}
    dataset: ${dataset}
    mode: reasoning
    limit: 12
    samples: 8
    max_tokens: 96
  vote:
    job: vote
    inputs: ${samples}
  sweep:
    job: sweep
    inputs: ${samples}

  # STS: record the small model's confidence as it drafts for a larger one, and calibrate it.
  speculate:
    job: speculate
    target: ${target}
    draft: ${model}
    dataset: ${dataset}
    limit: 24
    max_tokens: 32
    block_size: 4
  sts:
    job: sts
    records: ${speculate}
