# ConfTuner (arXiv 2508.18847) on Llama 3.1 8B, as the paper trains and evaluates it.
# The paper's means over the five sets, before -> after: ECE .277 -> .108, AUROC .592 -> .674.
# Needs GPUs, and OPENAI_API_KEY on every node: GPT-4o judges HotpotQA and TruthfulQA.
description: The ConfTuner paper's run on Llama 3.1 8B, from questions to report.

values:
  model: meta-llama/Llama-3.1-8B-Instruct
  wordings: [percent, words]
  train_limit: 2000
  limit: 1000
  # The paper asks all 2,290 questions of BIG-bench's StrategyQA, of which this is the Hub's test part.
  strategy_qa: strategy_qa

steps:
  answers:
    job: generate
    model: ${model}
    dataset: hotpot_qa
    split: train
    limit: ${train_limit}
    prompt: explained
    wording: percent
    grader: judge
  train:
    job: train
    inputs: ${answers}
    model: ${model}
    prompt: explained
    scale: percent
    readout: stated
    loss: brier
    consistency: true
    learning_rate: 0.00001
    schedule: epoch-decay
    epochs: 2
    batch_size: 32  # 4 rows on each of 4 GPUs, accumulated twice
    micro_batch_size: 4
    precision: bf16
    validation: 0
    merge: true
  before_judged: &judged
    job: generate
    each:
      wording: ${wordings}
    model: ${model}
    dataset: [hotpot_qa, truthful_qa]
    limit: ${limit}
    prompt: explained
    wording: ${wording}
    grader: judge
  before_compared: &compared
    <<: *judged
    dataset: [trivia_qa, gsm8k]
    prompt: final-answer
    grader: null
  before_strategy: &strategy
    <<: *compared
    dataset: ${strategy_qa}
    limit: null
  after_judged:
    <<: *judged
    adapter: ${train}
    answer_with: adapter
  after_compared:
    <<: *compared
    adapter: ${train}
    answer_with: adapter
  after_strategy:
    <<: *strategy
    adapter: ${train}
    answer_with: adapter
  evaluate:
    job: evaluate
    inputs:
      - ${before_judged}
      - ${before_compared}
      - ${before_strategy}
      - ${after_judged}
      - ${after_compared}
      - ${after_strategy}
