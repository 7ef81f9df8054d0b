"""The public transcripts. The even ones, in sorted order, are for tuning; the odd are held out."""

from __future__ import annotations

from pathlib import Path

from orchestra_agents.coding.transcripts import Transcript, load_transcript

SHARED = Path(__file__).parents[3] / "shared"
FOLDER = SHARED / "data" / "transcripts"


def transcript_files() -> list[Path]:
    files = sorted(FOLDER.glob("*/*"))
    if not files:
        raise SystemExit("This benchmark reads ../shared/data/transcripts, which is absent.")
    return files


def other_languages() -> list[Path]:
    return sorted((FOLDER.parent / "more-transcripts").glob("go-*"))


def read(path: Path) -> Transcript:
    return load_transcript(path.read_text(encoding="utf-8"))
