"""The key `line_info` of a saved search. Its PTX nearly repeats the modules', so it is compressed."""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from codediff.model.binary import PtxModule
from codediff.model.code import Source
from codediff.model.line_info import LineInfo
from codediff.support.text import MAX_FILE_BYTES

if TYPE_CHECKING:
    from codediff.tuning.saved.schema import version_3 as saved


def to_json(info: LineInfo, modules: Sequence[PtxModule]) -> dict[str, Any]:
    """`modules` are the kernel's own, then the edited ones."""
    builds = [info.builds.get(module) for module in modules]
    return {
        "modules": [
            {"entry": build.entry, "text": base64.b64encode(zlib.compress(build.text.encode(), 1)).decode()}
            if build and build != module
            else None
            for module, build in zip(modules, builds, strict=True)
        ],
        "sources": [
            {"file": file, "line": line, "source": source._asdict()}
            for (file, line), source in sorted(info.sources.copy().items())
        ],
    }


def from_json(data: "saved.LineInfo", modules: Sequence[PtxModule]) -> LineInfo:
    info, room = LineInfo(is_from_file=True), MAX_FILE_BYTES
    for module, build in zip(modules, data["modules"], strict=False):
        if build:
            text = _inflated(build["text"], room)
            info.builds[module], room = replace(module, text=text, entry=build["entry"]), room - len(text)
    for place in data["sources"]:
        info.add(place["file"], place["line"], Source(**place["source"]))
    return info


def _inflated(text: str, most: int) -> str:
    stream = zlib.decompressobj()
    try:
        data = stream.decompress(base64.b64decode(text, validate=True), max(most, 1))
    except zlib.error as error:
        raise ValueError(f"its line information is damaged: {error}") from None
    if not stream.eof:
        raise ValueError("its line information is cut short, or too long")
    return data.decode()
