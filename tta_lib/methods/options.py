"""The kinds of number that a method's options are. `make_method` holds each to its bounds."""

from typing import Annotated

from pydantic import Field

Share = Annotated[float, Field(ge=0, le=1)]
Portion = Annotated[float, Field(gt=0, le=1)]  # a share that cannot be nothing
Weight = Annotated[float, Field(ge=0, le=10**9)]
Signed = Annotated[float, Field(ge=-(10**9), le=10**9)]
Positive = Annotated[float, Field(ge=1e-6, le=10**9)]
Count = Annotated[int, Field(ge=1, le=10**6)]
# Each of these costs a pass, or a copy of a table.
Steps = Annotated[int, Field(ge=0, le=1000)]
Slots = Annotated[int, Field(ge=1, le=1000)]
