"""Reasoning mode: the prompt for many long samples of each question."""

from dataclasses import dataclass

from calib.models.chat import Message

PLACEHOLDER = "{question}"
STEP_BY_STEP = (
    PLACEHOLDER + "\n\nWork through this step by step, and end with your final answer in \\boxed{}."
)


@dataclass(frozen=True)
class ReasoningPrompt:
    template: str = STEP_BY_STEP  # the user's turn; without the placeholder, it follows the question
    system: str | None = None
    examples: tuple[tuple[str, str], ...] = ()  # questions and responses, given as earlier turns

    def messages(self, question: str) -> list[Message]:
        turns = [{"role": "system", "content": self.system}] if self.system else []
        for asked, response in self.examples:
            turns += [self._user_turn(asked), {"role": "assistant", "content": response}]
        return [*turns, self._user_turn(question)]

    def _user_turn(self, question: str) -> Message:
        template = self.template if PLACEHOLDER in self.template else f"{PLACEHOLDER}\n\n{self.template}"
        return {"role": "user", "content": template.replace(PLACEHOLDER, question)}
