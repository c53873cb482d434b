"""Chat templates written here to behave as each family's does: its marks, its defaults and its refusals."""

_SPLIT_SYSTEM = (
    "{% set system = messages[0].content if messages[0].role == 'system' else none %}"
    "{% set turns = messages if system is none else messages[1:] %}"
)
_ALTERNATE = (
    "{% for turn in turns %}{% if turn.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('User and assistant must take turns.') }}{% endif %}{% endfor %}"
)
_WITHOUT_THINKING = "{{ turn.content.split('</think>')[-1].lstrip() }}"

# Always has a system turn, and trims every turn.
LLAMA = _SPLIT_SYSTEM + (
    "{{ bos_token }}<|start_header_id|>system<|end_header_id|>\n\nToday is a Monday.\n\n"
    "{{ (system or '') | trim }}<|eot_id|>{% for turn in turns %}"
    "<|start_header_id|>{{ turn.role }}<|end_header_id|>\n\n{{ turn.content | trim }}<|eot_id|>{% endfor %}"
    "{{ '<|start_header_id|>assistant<|end_header_id|>\\n\\n' if add_generation_prompt }}"
)

# Has a system turn of its own, unless one is given.
QWEN2 = _SPLIT_SYSTEM + (
    "<|im_start|>system\n{{ system or 'You are a small model.' }}<|im_end|>\n{% for turn in turns %}"
    "<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
)

# The model opens its thinking itself. With enable_thinking=false, the template closes an empty block for it.
QWEN3 = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n" + _WITHOUT_THINKING + "<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false }}{% endif %}"
)

# Opens the thinking, and drops a turn of any other role without a word.
R1 = _SPLIT_SYSTEM + (
    "{{ bos_token }}{{ system or '' }}{% for turn in turns %}"
    "{% if turn.role == 'user' %}<|User|>{{ turn.content }}"
    "{% elif turn.role == 'assistant' %}<|Assistant|>" + _WITHOUT_THINKING + "{{ eos_token }}{% endif %}"
    "{% endfor %}{{ '<|Assistant|><think>\\n' if add_generation_prompt }}"
)

# The system turn becomes the developer's. The model must choose a channel before it writes.
HARMONY = _SPLIT_SYSTEM + (
    "<|start|>system<|message|>Reasoning: {{ reasoning_effort or 'medium' }}<|end|>"
    "{% if system %}<|start|>developer<|message|>{{ system }}<|end|>{% endif %}{% for turn in turns %}"
    "{% if '<|channel|>' in turn.content or turn.role == 'tool' %}{{ raise_exception('Not a plain turn.') }}"
    "{% endif %}<|start|>{{ turn.role }}{{ '<|channel|>final' if turn.role == 'assistant' }}"
    "<|message|>{{ turn.content }}<|end|>{% endfor %}{{ '<|start|>assistant' if add_generation_prompt }}"
)

# The system turn leads the first user turn.
GEMMA = (_SPLIT_SYSTEM + _ALTERNATE) + (
    "{{ bos_token }}{% for turn in turns %}<start_of_turn>{{ 'user' if turn.role == 'user' else 'model' }}\n"
    "{{ system + '\\n\\n' if system and loop.first }}{{ turn.content | trim }}<end_of_turn>\n{% endfor %}"
    "{{ '<start_of_turn>model\\n' if add_generation_prompt }}"
)

# The system turn leads the last user turn, and nothing marks the start of the answer.
MINISTRAL = (_SPLIT_SYSTEM + _ALTERNATE) + (
    "{{ bos_token }}{% for turn in turns %}{% if turn.role == 'user' %}"
    "[INST]{{ system + '\\n\\n' if system and loop.last }}{{ turn.content }}[/INST]"
    "{% else %}{{ turn.content }}{{ eos_token }}{% endif %}{% endfor %}"
)

# Its own system turn tells the model how to mark its thinking.
MAGISTRAL = _SPLIT_SYSTEM + (
    "{{ bos_token }}[SYSTEM_PROMPT]{{ system or 'Draft between [THINK] and [/THINK].' }}[/SYSTEM_PROMPT]"
    "{% for turn in turns %}{{ '[INST]' + turn.content + '[/INST]' if turn.role == 'user' "
    "else turn.content + eos_token }}{% endfor %}"
)
