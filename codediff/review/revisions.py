"""Copies a git revision's files to a scratch folder. The working tree, the index and the stash are only read."""

import shutil
from pathlib import Path
from typing import NamedTuple

from codediff.model.errors import Error
from codediff.support import process

_BUILT_SUFFIXES = (".py", ".so", ".pyd")
_SUBMODULE = "160000 commit "


class Revision(NamedTuple):
    tree: Path  # the top of the working tree
    commit: str


def resolve(path: Path, name: str) -> Revision:
    """The commit that a name means in the repository around a path. `a...b` is where `b` left `a`."""
    tree = working_tree(path)
    ends = name.split("...") if "..." in name else [name]
    commits = [_commit(tree, end or "HEAD") for end in ends]
    if len(commits) == 1:
        return Revision(tree, commits[0])
    if base := _git(tree, "merge-base", *commits, may_fail=True).strip():
        return Revision(tree, base)
    raise _missing(tree, f"{' and '.join(ends)} have no commit in common", "Compare them with two dots.")


def ends_of(span: str) -> tuple[str, str | None]:
    """The two revisions of `main..topic` or `main...topic`. For `main` the second is None: the working tree."""
    if "..." in span:
        return span, span.partition("...")[2] or "HEAD"
    first, dots, second = span.partition("..")
    return (first or "HEAD", second or "HEAD") if dots else (first, None)


def working_tree(path: Path) -> Path:
    folder = next(place for place in (path.resolve(), *path.resolve().parents) if place.is_dir())
    if not shutil.which("git"):
        raise Error("git was not found.", "Install it, or compare two folders.")
    done = process.run(["git", "-C", str(folder), "rev-parse", "--show-toplevel"])
    if done.returncode:
        raise Error(
            f"{path} is not in a git repository that can be read. git says:\n{process.excerpt(done.stderr)}",
            "Give a path inside a clone. Without git, compare two folders, or use a baseline.",
        )
    return Path(done.stdout.removesuffix("\n")).resolve()


def export(revision: Revision, folder: Path) -> None:
    """Through an index of its own, since `git archive` leaves out what is marked `export-ignore`."""
    index = folder.with_name(f"{folder.name}.index")
    folder.mkdir(parents=True, exist_ok=True)
    own = {"GIT_INDEX_FILE": str(index), "GIT_LFS_SKIP_SMUDGE": "1"}
    settings = (
        "-c",
        "core.splitIndex=false",
        "-c",
        "core.sparseCheckout=false",
        "-c",
        "core.hooksPath=/dev/null",
    )
    _git(revision.tree, *settings, "read-tree", revision.commit, environment=own)
    _git(revision.tree, *settings, "checkout-index", "--all", f"--prefix={folder}/", environment=own)
    index.unlink(missing_ok=True)
    for entry in _git(revision.tree, "ls-tree", "-r", "-z", revision.commit).split("\0"):
        commit, _, name = entry.removeprefix(_SUBMODULE).partition("\t")
        if entry.startswith(_SUBMODULE) and (revision.tree / name / ".git").exists():
            export(Revision(revision.tree / name, commit), folder / name)


def built_modules(tree: Path, folder: Path) -> list[Path]:
    """The modules in a package that git ignores, such as `_version.py` or an extension. No revision has them."""
    listed = _git(
        tree, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", f":(literal){folder}"
    )
    return [tree / name for name in listed.split("\0") if name.endswith(_BUILT_SUFFIXES)]


def _commit(tree: Path, name: str) -> str:
    found = _git(tree, "rev-parse", "--verify", "--quiet", "--end-of-options", name, may_fail=True).strip()
    if commit := found and _git(
        tree, "rev-parse", "--verify", "--quiet", f"{found}^{{commit}}", may_fail=True
    ):
        return commit.strip()
    remote = _git(tree, "for-each-ref", "--format=%(refname:short)", f"refs/remotes/*/{name}").split()
    fix = (
        f"Did you mean {remote[0]}?"
        if remote
        else "Give a branch, a tag or a commit; fetch it if it is remote."
    )
    raise _missing(tree, f"The repository {tree} has no revision {name!r}", fix)


def _missing(tree: Path, cause: str, fix: str) -> Error:
    if _git(tree, "rev-parse", "--is-shallow-repository").strip() != "true":
        return Error(f"{cause}.", fix)
    return Error(
        f"{cause}. It is a shallow clone, which lacks most of the history.",
        f"{fix} `git fetch --unshallow` gets the history; on GitHub, give actions/checkout `fetch-depth: 0`.",
    )


def _git(
    tree: Path, *arguments: str, may_fail: bool = False, environment: dict[str, str] | None = None
) -> str:
    done = process.run(["git", "-C", str(tree), *arguments], environment=environment)
    if done.returncode and not may_fail:
        raise Error(
            f"git failed in {tree}:\n{process.excerpt(done.stderr)}", "Check the repository with `git fsck`."
        )
    return "" if done.returncode else done.stdout
