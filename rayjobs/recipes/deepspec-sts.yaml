description: >-
  The experiment of DeepSpec's pull request 63, on one GPU: fit Qwen3-4B's DSpark drafter on GSM8K, and
  judge it on Alpaca and MT-Bench. Published ece_mean: 0.0893 to 0.0315, and 0.0697 to 0.0224.

values:
  target: Qwen/Qwen3-4B
  draft: deepseek-ai/dspark_qwen3_4b_block7
  temperature: 1.0
  max_tokens: 256

steps:
  record:
    job: speculate
    target: ${target}
    draft: ${draft}
    temperature: ${temperature}
    max_tokens: ${max_tokens}
    dataset: gsm8k
    limit: 120
  record_held_out:
    job: speculate
    target: ${target}
    draft: ${draft}
    temperature: ${temperature}
    max_tokens: ${max_tokens}
    dataset: [alpaca, mt_bench]
    limit: 500  # MT-Bench has 80
  sts:
    job: sts
    records: ["${record}"]
    held_out: ["${record_held_out}"]
