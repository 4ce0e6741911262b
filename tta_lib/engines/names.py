"""The engines' names. This loads no heavy library, so that a mistyped one is refused at once."""

from tta_lib.support.errors import unknown

CPU_ENGINES = ("onnx", "int8")
ENGINES = ("auto", "torch", "float16", "compiled", "bfloat16", *CPU_ENGINES)


def check_engine(name: str) -> None:
    if name not in ENGINES:
        raise unknown("engine", name, ENGINES)
