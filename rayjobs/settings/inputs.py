"""How a job's input files are read. A new option is a field here, and a key of `calib.traces.options`."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from rayjobs.settings.base import ADDED, POSITIONAL, JobSettings


class FileInputs(JobSettings):
    """For jobs that read questions."""

    column: dict[str, str] = Field(
        {}, description="Read one of our columns from a column of another name: ours=theirs."
    )
    columns: Annotated[list[str], ADDED] = Field(
        [],
        description="For a CSV file or sheet without a header: its columns, as in question,gold.",
    )
    sheet: Annotated[str | None, ADDED] = Field(
        None, description="The sheet of a workbook that has several tables."
    )

    @field_validator("columns")
    @classmethod
    def _split_on_commas(cls, names: list[str]) -> list[str]:
        return [name.strip() for text in names for name in text.split(",")]

    def reading(self) -> dict[str, Any]:
        """The keyword arguments that pass these settings to a reader."""
        return {"rename": self.column, "header": self.columns, "sheet": self.sheet}


class TraceInputs(FileInputs):
    """For jobs that read traces."""

    inputs: Annotated[list[str], POSITIONAL] = Field(
        min_length=1, description="Run folders, other tools' results, or Parquet, JSON, CSV or Excel files."
    )
    confidence_scale: float | None = Field(
        None, gt=0, description="What a bare confidence in the input is out of, such as 100 or 9."
    )
    verdict: Annotated[dict[str, bool | None], ADDED] = Field(
        {},
        description="What a word in `correct` means: thumbs_up=true, thumbs_down=false, skipped= (ungraded).",
    )
    questions: Annotated[str | None, ADDED] = Field(
        None, description="The questions that the inputs answer, matched by id, as for OpenAI Batch output."
    )

    @field_validator("verdict", mode="before")
    @classmethod
    def _nothing_is_not_graded(cls, words: Any) -> Any:
        if not isinstance(words, dict):
            return words
        return {word: None if meaning == "" else meaning for word, meaning in words.items()}

    def reading(self) -> dict[str, Any]:
        own = {
            "confidence_scale": self.confidence_scale,
            "verdicts": self.verdict,
            "questions": self.questions,
        }
        return super().reading() | own
