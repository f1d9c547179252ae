"""The bodies of requests and replies. They also make the OpenAPI description."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, JsonValue
from pydantic_core import to_json
from starlette.responses import Response

from manyarms.campaign.reports import Effect

BATCH = 10_000
LISTED = 1_000_000
SLATE = 100

Action = Annotated[JsonValue, Field(description="An id or row number, a grid's dict, or a point.")]
Actions = Annotated[list[Action], Field(max_length=LISTED)]
Among = Annotated[
    Actions | Annotated[str, Field(max_length=10_000)] | None,
    Field(description="The only actions allowed: ids, objects of columns, or a SQL condition."),
]
Context = Annotated[
    list[JsonValue] | dict[str, JsonValue] | None,
    Field(description="A list of numbers, or an object of text, numbers and lists of numbers."),
]
DecisionId = Annotated[int, Field(description="The `id` that /choose gave.")]
Key = Annotated[str | None, Field(description="Makes a retry of this request harmless.")]
Correct = Annotated[bool, Field(description="Replace a different result that is on file.")]
Trials = Annotated[int, Field(ge=1, description="The reward is the total over so many trials.")]
Limit = Annotated[str, Field(pattern="^[<>≤≥]", max_length=100)]
Value = FiniteFloat | bool | Limit
Outcomes = Annotated[
    Value | dict[str, Value | None],
    Field(
        description="A number or a limit such as `<5`. With goals, an object of these by outcome."
    ),
]
Label = Annotated[str, Field(max_length=200)] | int | None
Plate = Annotated[Label, Field(description="Its plate or day, whose shift is learnt.")]
Outcome = Annotated[str | None, Field(description="Only this outcome. By default, all.")]
Items = Annotated[list[JsonValue], Field(min_length=1, max_length=BATCH)]


class Body(BaseModel):
    # A misspelt field, or "1" for 1, is a client's bug that should be seen.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Choose(Body):
    context: Context = None
    n: int = Field(1, ge=0, le=BATCH, description="How many decisions.")
    distinct: bool = Field(False, description="Forbid repeats among the n.")
    slate: bool = Field(False, description=f"Fill n slots, at most {SLATE}, with distinct actions.")
    among: Among = None
    exclude: Actions | None = None
    same: list[str] | str | None = Field(None, description="Columns that the n share a value of.")
    key: Key = None
    skip_unknown: bool = Field(
        False, description="Pass over unknown ids, and name those in `among`."
    )
    allow_short: bool = Field(False, description="If too few actions are eligible, give those.")


class Reward(Body):
    decision: DecisionId
    reward: Outcomes
    trials: Trials = 1
    plate: Plate = None
    key: str | None = Field(None, description="Rewards with keys of their own add up.")


class Observe(Reward):
    correct: Correct = False


class ObserveMany(Body):
    results: list[Reward] = Field(max_length=BATCH)
    correct: Correct = False


class Record(Body):
    action: Action
    reward: Outcomes
    trials: Trials = 1
    plate: Plate = None
    task: Label = Field(None, description="The related task that it comes from.")
    context: Context = None
    key: Key = None


class Retract(Body):
    decision: DecisionId
    outcome: Outcome = None


class Fail(Retract):
    correct: Correct = False


class Add(Body):
    items: Items = Field(description="Objects of columns, lists of features, or names.")


class Remove(Body):
    actions: Actions


class Edit(Remove):
    items: Items = Field(description="The new columns or features of each action.")


class Availability(Remove):
    available: bool


class Best(Body):
    n: int | None = Field(None, ge=1, le=BATCH, description="By default 1, or the whole front.")
    context: Context = None
    among: Among = None


class Decision(BaseModel):
    id: int
    action: Action
    propensity: float | None
    slot: int | None


class Decisions(BaseModel):
    decisions: list[Decision]
    skipped: list[Action] = Field([], description="Given with `skip_unknown`.")


class Observed(BaseModel):
    decision: int
    effect: Effect


class ObservedMany(BaseModel):
    effects: list[Effect]


class Recorded(BaseModel):
    decision: int


class Changed(BaseModel):
    actions: list[Action]


class Ranking(BaseModel):
    best: list[dict[str, Any]]


class Refusal(BaseModel):
    detail: str = Field(description="The cause, and the remedy.")


def reply(content: Any, status: int = 200) -> Response:
    text = to_json(content, fallback=lambda array: array.tolist(), inf_nan_mode="null")
    return Response(text, status, media_type="application/json")


def refuse(status: int, cause: str) -> Response:
    return reply({"detail": cause}, status)
