# The study of the CDG paper (arXiv 2605.25244): 245,760 traces and billions of tokens, on 80 GB GPUs.
# The paper's mean accuracy, majority -> CDG, is to be compared with the step `paper_votes`:
#   deepseek8b 84.2 -> 90.8    gptoss20b 82.5 -> 85.8    gemma3_27b 35.0 -> 41.7    qwq32b 75.0 -> 80.0
# A subset: calib run cdg --set presets=[deepseek8b] --set datasets=[aime2025] --set samples=64
description: The CDG paper's study of four reasoning models on four competitions, from questions to report.

values:
  presets: [deepseek8b, gptoss20b, gemma3_27b, qwq32b]
  datasets: [aime2024, aime2025, hmmt2025, brumo2025]
  samples: 512
  limit: null

steps:
  generate:
    job: generate
    each:
      preset: ${presets}
    preset: ${preset}
    dataset: ${datasets}
    samples: ${samples}
    limit: ${limit}
    exact_answers: true  # the answer is the last box anywhere in the text
  paper_votes:
    job: vote
    inputs: ${generate}
    exact_answers: true
  votes:
    job: vote
    inputs: ${generate}
  sweep:
    job: sweep
    inputs: ${generate}
    exact_answers: true
