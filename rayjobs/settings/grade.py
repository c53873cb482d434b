"""Settings of `grade`, and of grading inside other jobs."""

from typing import Annotated, Literal

from pydantic import Field

from rayjobs.settings.base import OPERATIONAL, Columns, ConfidenceScale, Inputs, StageSettings
from rayjobs.settings.engine import Arguments, BaseUrl, EngineName

GraderName = Literal["math", "short", "yesno", "choice", "judge"]


class GraderSettings(StageSettings):
    grader: GraderName | None = Field(None, description="By default, the one that suits the questions.")
    grader_timeout: float = Field(5, gt=0, le=600, description="Seconds that math-verify has for one answer.")
    grader_workers: Annotated[int | None, OPERATIONAL] = Field(
        None, ge=1, description="The most grading workers."
    )
    judge_model: str | None = Field(
        None, description="The judge. By default OPENAI_DEPLOYMENT_NAME, or gpt-4o, through OpenAI's API."
    )
    judge_engine: EngineName = Field(
        "auto", description="The engine of --judge-model, chosen as --engine is."
    )
    judge_base_url: Annotated[BaseUrl | None, OPERATIONAL] = Field(None, description="The judge's server.")
    judge_tensor_parallel: Annotated[int, OPERATIONAL] = Field(
        1, ge=1, le=64, description="GPUs for each judge."
    )
    judge_template_args: Arguments = Field({}, description="The judge's chat template arguments.")


class GradeSettings(GraderSettings):
    inputs: Inputs
    column: Columns = {}
    confidence_scale: ConfidenceScale = None
    exact_answers: bool = Field(False, description="Take the last box anywhere, as the CDG paper does.")
