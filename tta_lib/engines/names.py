"""The engines' names. This loads no heavy library, so that a mistyped one is refused at once."""

from tta_lib.errors import unknown

__all__: list[str] = []

CPU_ENGINES = ("onnx", "int8")
ENGINES = ("auto", "torch", "float16", "compiled", "half", "bfloat16", *CPU_ENGINES)


def check_engine(name: str) -> None:
    if name not in ENGINES:
        raise unknown("engine", name, ENGINES)
