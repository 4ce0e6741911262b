"""Telling a student how an answer fared. No answer, however wrong, raises an error."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tta_lib.course.counterexamples import COUNTEREXAMPLES
from tta_lib.course.equations import EQUATIONS, Equation
from tta_lib.course.showing import say
from tta_lib.support.errors import first_line, unknown

RIGHT, WRONG, OPEN = "**✓ Right.**", "**✗ Not yet.**", "**○ Not started.**"


class _Unfinished(Exception):
    """The answer is still its placeholder."""


class Passed(int):
    """True or false, but it adds no output when it ends a cell."""

    def _ipython_display_(self) -> None:
        pass


def _mark(name: str, verdict: str, detail: str = "") -> None:
    """For the student to read, and in the output's metadata for an instructor's script."""
    result = {RIGHT: "right", WRONG: "wrong", OPEN: "not started"}[verdict]
    say(f"{verdict} {detail}".strip(), check={"name": name, "result": result})


def check(exercise: str, answer: Any, *context: Any) -> Passed:
    """Say whether `answer` solves the named exercise, and if not, why not."""
    if exercise not in EQUATIONS and exercise not in COUNTEREXAMPLES:
        raise unknown("exercise", exercise, [*EQUATIONS, *COUNTEREXAMPLES])
    try:
        if exercise in EQUATIONS:
            problem = _equation_problem(EQUATIONS[exercise], _finished(answer))
        else:
            problem = COUNTEREXAMPLES[exercise](_finished(answer), *context)
    except _Unfinished:
        _mark(exercise, OPEN, "Replace the `...` above. The rest of the lesson runs without it.")
        return Passed(False)
    except Exception as error:  # the student's code may raise anything
        problem = f"Your answer raised {type(error).__name__}: {first_line(error)}."
    _mark(exercise, WRONG if problem else RIGHT, problem or "")
    return Passed(not problem)


def check_prediction(
    guess: Any, outcome: Any, choices: Sequence[str] = (), name: str = "prediction"
) -> None:
    """Show what an experiment gave, but only to someone who has made a guess."""
    outcome = outcome if choices else float(outcome)
    if guess is ...:
        _mark(name, OPEN, "Put your prediction in place of the `...`, and the result will appear.")
    elif choices and not (isinstance(guess, str) and guess in choices):
        _mark(name, WRONG, f"Predict one of: {', '.join(map(repr, choices))}.")
    elif not choices and not isinstance(guess, int | float):
        _mark(name, WRONG, "Predict a plain number.")
    else:
        agrees = guess == outcome if choices else math.isclose(guess, outcome, abs_tol=0.01)
        result = f"The run gives {outcome if choices else format(outcome, '.3g')}"
        detail = f"{result}." if agrees else f"{result}, not {guess}. Work out why."
        _mark(name, RIGHT if agrees else WRONG, detail)


def _finished(answer: Any) -> Any:
    """`answer`, unless it is the placeholder. A function is checked for it as it returns."""
    if answer is ...:
        raise _Unfinished
    if not callable(answer):
        return answer
    return lambda *arguments: _finished(answer(*arguments))


def _result(function: Callable[..., Any], case: Sequence[Any]) -> Tensor:
    return torch.as_tensor(function(*copy.deepcopy(case))).detach().double()


def _equation_problem(equation: Equation, answer: Any) -> str | None:
    if not callable(answer):
        return "Pass the function itself, without calling it."

    def agree(ours: Tensor, theirs: Tensor) -> bool:
        return ours.shape == theirs.shape and torch.allclose(ours, theirs, 1e-4, equation.tolerance)

    cases, results = equation.cases(), []
    for case in cases:
        given = copy.deepcopy(case)
        result = answer(*given)
        if result is None:
            return "Your function returned nothing. Is a `return` missing?"
        if any(
            isinstance(a, Tensor) and not torch.equal(a, b)
            for a, b in zip(case, given, strict=True)
        ):
            return "Your function changed its input, which its caller still needs. Avoid `*=` and the like."  # noqa: E501
        results.append(torch.as_tensor(result).detach().double())
    expected = [_result(equation.reference, case) for case in cases]
    failures = [i for i in range(len(cases)) if not agree(results[i], expected[i])]
    if not failures:
        return None
    first = failures[0]
    case, result = cases[first], results[first]
    # On one case alone, so that a mistake is still named if it comes with a second one.
    for hint, mistake in equation.mistakes.items():
        if agree(result, _result(mistake, case)) and result.isfinite().all():
            return hint
    if result.shape != expected[first].shape:
        return (
            f"For {_describe(case)} the result should have shape {tuple(expected[first].shape)}, "
            f"and yours has {tuple(result.shape)}. Check which dimension you reduce."
        )
    if not result.isfinite().all():
        return f"For {_describe(case)} you return NaN or infinity. {equation.if_not_finite}"
    return (
        f"For {_describe(case)} you return {_describe([result])}, and that should be "
        f"{_describe([expected[first]])}. Work this case by hand."
    )


def _describe(values: Sequence[Any]) -> str:
    def text(value: Any) -> str:
        if not isinstance(value, Tensor):
            return str(value)
        if value.numel() > 12:
            return f"a tensor of shape {tuple(value.shape)}"
        return str(
            (value.double().round(decimals=3) if value.is_floating_point() else value).tolist()
        )

    return ", ".join(f"`{text(value)}`" for value in values)
