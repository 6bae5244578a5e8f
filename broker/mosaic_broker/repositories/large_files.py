"""Git LFS: finds pointers in git, keeps their content, and moves it to and from the remote.

Git holds only a *pointer* for a large file: a few lines with the SHA-256 and the size of its
content. The content lies in a *store*, a folder with one file for each hash, and the remote has a
store of its own. Nothing enters a store here unless its hash and size are those of its pointer,
and it is always copied, because through a hard link a run could change it afterwards.

git-lfs itself talks to the remote, from an empty scratch repository. In the project's repository
it would read `.lfsconfig`, where an agent may have written another address for the credential.
"""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import trio

from mosaic_broker.host import children, files
from mosaic_broker.host.places import private_folder
from mosaic_broker.repositories.access import Access
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.git import Git, last_words
from mosaic_broker.repositories.remotes import is_local, local_path, without_password
from mosaic_schema.errors import DiskFull, LargeFilesRefused, RemoteUnavailable

#: Is given a number of bytes, and returns at most that many. At the end it returns none.
Reader = Callable[[int], Awaitable[bytes]]

CHUNK_BYTES = 1 << 20
_LONGEST_POINTER = 1024
_POINTER = re.compile(
    rb"\s*version (?:https://(?:git-lfs|hawser)\.github\.com/spec/v1|http://git-media\.io/v/2)\s+"
    rb"(?:ext-\S+ \S+\s+)*oid sha256:([0-9a-f]{64})\s+size (\d{1,18})\s*"
)
_OBJECTS_AT_ONCE = 2000
_ABANDONED_SECONDS = 24 * 3600
#: How git-lfs says that the remote lacks one object, and that another try may do better.
_ABSENT = re.compile(r"\[[0-9a-f]{64}\] .*\[(404|410)\]|remote missing object")
_OUTAGE = re.compile(
    r"dial tcp|connection (refused|reset|closed|timed out)|timeout|broken pipe|\bEOF\b|"
    r"server error|rate limit|could not resolve",
    re.IGNORECASE,
)
_PROGRESS = re.compile(r"(Up|Down)loading LFS objects:.*")


@dataclass(frozen=True)
class Pointer:
    oid: str
    size: int
    #: A file that has it, for messages.
    path: str = field(default="", compare=False)

    @property
    def place(self) -> Path:
        """Within a store."""
        return Path("objects", self.oid[:2], self.oid[2:4], self.oid)


def named(pointers: Sequence[Pointer]) -> str:
    first = pointers[0].path or pointers[0].oid
    return f"{first} and {len(pointers) - 1} more" if len(pointers) > 1 else first


async def pointers_in_commits(repository: Path, *revisions: str) -> list[Pointer]:
    """`revisions` are as `git rev-list` takes them."""
    small = f"--filter=blob:limit={_LONGEST_POINTER}"
    listed = await _git(repository, "rev-list", "--objects", small, *revisions, "--")
    return await _pointers(repository, [line for line in listed.split(b"\n") if b" " in line])


async def pointers_in_tree(tree: Path) -> list[Pointer]:
    """Those that a checkout with git-lfs would replace by their content."""
    listed = await _git(tree, "ls-files", "--stage", "--", ":(attr:filter=lfs)")
    rows = (line.split(maxsplit=3) for line in listed.splitlines())
    return await _pointers(tree, [b"%s %s" % (name, path) for _, name, _, path in rows])


async def _pointers(repository: Path, objects: list[bytes]) -> list[Pointer]:
    """Each of `objects` is a hash, a space and a path."""
    found = []
    for start in range(0, len(objects), _OBJECTS_AT_ONCE):
        given = b"\n".join(objects[start : start + _OBJECTS_AT_ONCE]) + b"\n"
        check = "--batch-check=%(objecttype) %(objectsize) %(objectname) %(rest)"
        small = []
        for line in (await _git(repository, "cat-file", check, input=given)).split(b"\n"):
            if line.startswith(b"blob ") and int(line.split()[1]) < _LONGEST_POINTER:
                small.append(line.split(b" ", 2)[2] + b"\n")
        batch = "--batch=%(objectsize) %(rest)"
        blobs = await _git(repository, "cat-file", batch, input=b"".join(small))
        at = 0
        while at < len(blobs):
            begins = blobs.index(b"\n", at) + 1
            size, _, path = blobs[at : begins - 1].partition(b" ")
            at = begins + int(size) + 1
            match = _POINTER.fullmatch(blobs, begins, at)
            if match and int(match[2]):
                name = path.decode(errors="replace")
                found.append(Pointer(match[1].decode(), int(match[2]), name))
    return list(dict.fromkeys(found))


async def _git(repository: Path, *arguments: str, input: bytes = b"") -> bytes:
    return await Git.at(repository).read(*arguments, input=input, limit=1 << 30)


@dataclass(frozen=True)
class Store:
    #: Laid out like `.git/lfs`.
    path: Path

    @classmethod
    def of(cls, checkout: Checkout) -> "Store":
        return cls(checkout.common_dir / dict(checkout.settings).get("lfs.storage", "lfs"))

    async def lacking(self, pointers: Sequence[Pointer]) -> list[Pointer]:
        def has(pointer: Pointer) -> bool:
            with suppress(OSError):
                return (self.path / pointer.place).stat().st_size == pointer.size
            return False

        return await trio.to_thread.run_sync(lambda: [each for each in pointers if not has(each)])

    async def add(self, pointer: Pointer, read: Reader) -> bool:
        """Reads the pointer's size. False, and nothing is kept, if that is not its content."""
        digest = hashlib.sha256()
        left = pointer.size
        async with self.scratch() as scratch:
            async with await trio.open_file(scratch / "draft", "wb") as draft:
                while left and (data := await read(min(left, CHUNK_BYTES))):
                    left -= len(data)
                    await trio.to_thread.run_sync(digest.update, data)
                    await draft.write(data)
                if left or digest.hexdigest() != pointer.oid:
                    return False
                await draft.flush()
                # A local remote gets this very file, so its mode is not left to the umask.
                os.fchmod(draft.fileno(), 0o644)
                await trio.to_thread.run_sync(os.fsync, draft.fileno())
            with files.below(self.path, pointer.place, make=True) as target:
                (scratch / "draft").replace(target)
        return True

    async def copy_from(self, other: "Store", pointers: Sequence[Pointer]) -> list[Pointer]:
        """Returns those still lacking. A run may have left anything in `other`."""
        for pointer in await self.lacking(pointers):
            try:
                file = files.open_below(other.path, pointer.place)
            except OSError:
                continue
            async with trio.wrap_file(file) as source:
                await self.add(pointer, source.read)
        return await self.lacking(pointers)

    @asynccontextmanager
    async def scratch(self) -> AsyncIterator[Path]:
        """A folder on the store's disk. An OSError in the block is taken to be of that disk."""
        try:
            # This makes `tmp`, and refuses it if it is a link.
            with files.below(private_folder(self.path), "tmp/-", make=True):
                folder = Path(tempfile.mkdtemp(prefix="mosaic-", dir=self.path / "tmp"))
            try:
                yield folder
            finally:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(_remove_scratch, folder)
        except OSError as error:
            raise DiskFull(
                f"Content of Git LFS cannot be stored in {self.path}: {error.strerror}. "
                "The operator makes room there. Then try again."
            ) from None


def _remove_scratch(folder: Path) -> None:
    """Also removes the old scratch folders that a crash left behind."""
    shutil.rmtree(folder, ignore_errors=True)
    for other in folder.parent.glob("mosaic-*"):
        with suppress(OSError):
            if other.lstat().st_mtime < time.time() - _ABANDONED_SECONDS:
                shutil.rmtree(other)


@dataclass(frozen=True)
class Transfers:
    """Between `store` and the remote. An outage raises RemoteUnavailable, and any other failure
    LargeFilesRefused."""

    store: Store
    checkout: Checkout
    access: Access
    #: The longest silence of the remote, in seconds.
    timeout: float

    async def download(self, pointers: Sequence[Pointer]) -> list[Pointer]:
        """From the operator's checkout, or else the remote. Returns those that neither has."""
        wanted = await self.store.copy_from(Store.of(self.checkout), pointers)
        if not wanted:
            return []
        async with self._repository() as repository:
            await _git(repository, "fast-import", "--quiet", input=_commit_of(wanted))
            ran = await self._lfs(repository, "fetch", "--all", "origin", "refs/heads/wanted")
            missing = await self.store.copy_from(Store(repository / "lfs"), wanted)
        if missing and ran.status != 0 and not _ABSENT.search(ran.err):
            raise self._failure(ran, f"give the content of {named(missing)}")
        return missing

    async def upload(self, pointers: Sequence[Pointer]) -> None:
        """Once it returns, the remote has the content of each."""
        if missing := await self.download(pointers):
            raise LargeFilesRefused(
                f"Neither the bus nor the remote has the Git LFS content of {named(missing)}. "
                "Whoever committed it runs `git lfs push --all`, or adds the file again."
            )
        for start in range(0, len(pointers), _OBJECTS_AT_ONCE):
            some = pointers[start : start + _OBJECTS_AT_ONCE]
            async with self._repository() as repository:
                (repository / "lfs").mkdir(exist_ok=True)
                (repository / "lfs" / "objects").symlink_to(self.store.path / "objects")
                oids = (each.oid for each in some)
                ran = await self._lfs(repository, "push", "--object-id", "origin", *oids)
            if ran.status != 0:
                raise self._failure(ran, f"take the content of {named(some)}")

    @asynccontextmanager
    async def _repository(self) -> AsyncIterator[Path]:
        """A scratch one with its own store, where git-lfs logs its environment when it fails."""
        if not shutil.which("git-lfs"):
            raise LargeFilesRefused(
                "Files are in Git LFS, and git-lfs is not installed where the bus runs. "
                "The operator installs it. Then try again."
            )
        url = self.access.url
        longer = str(int(self.timeout) + 60)  # Our own clock ends a silence, and names it.
        settings = {
            "remote.origin.url": f"file://{local_path(url)}" if is_local(url) else url,
            "lfs.storage": "lfs",
            "lfs.locksverify": "false",
            "lfs.allowincompletepush": "false",
            "lfs.transfer.maxretries": "2",
            **{f"lfs.{kind}timeout": longer for kind in ("activity", "dial", "tls")},
            **await trio.to_thread.run_sync(addresses, self.checkout),
        }
        async with self.store.scratch() as folder:
            await _git(folder, "init", "--quiet", "--bare", "--template=")
            for key, value in settings.items():
                await _git(folder, "config", "--", key, value)
            yield folder

    async def _lfs(self, repository: Path, *arguments: str) -> children.Ran:
        env = self.access.env | {"GIT_LFS_FORCE_PROGRESS": "1"}
        return await Git.at(repository, env).reach("lfs", *arguments, silence=self.timeout)

    def _failure(self, ran: children.Ran, what: str) -> RemoteUnavailable | LargeFilesRefused:
        opening = f"The Git LFS store of {self.access.url} did not {what}"
        way_out = "Try again later. If it stays so, the operator checks the remote's LFS store."
        if ran.status is None:
            silent = f"was silent for {self.timeout:g} s (`git.timeout`)"
            return RemoteUnavailable(f"{opening}: it {silent}. {way_out}")
        words = _PROGRESS.sub("", f"{ran.out.decode(errors='replace')}\n{ran.err}")
        words = re.sub(r"(https?://[^\s?]+)\?[^\s\"]+", r"\1", words)  # A query may be a signature.
        said = last_words(self.access.scrubbed(words))
        if _OUTAGE.search(said):
            return RemoteUnavailable(f"{opening}: {said} {way_out}")
        return LargeFilesRefused(
            f"{opening}: {said} The operator checks that the remote has LFS turned on, with room "
            "in it, and that this credential may use it."
        )


def addresses(checkout: Checkout) -> dict[str, str]:
    """The settings that name a store apart from the remote. Only the operator's own count."""
    own = dict(checkout.settings)
    remote = f"remote.{checkout.remote_name}"
    found = {}
    for key, of_remote in (("lfs.url", "lfsurl"), ("lfs.pushurl", "lfspushurl")):
        if url := own.get(key) or own.get(f"{remote}.{of_remote}"):
            found[key] = without_password(url)
    asking = ("config", "--file", checkout.top / ".lfsconfig", "--get-regexp", r"lfs\.?(push)?url$")
    if checkout.remote and not found and Git.at().ask_blocking(*asking):
        raise LargeFilesRefused(
            ".lfsconfig names a store for Git LFS. The bus does not follow that file, because an "
            "agent may have written it. The operator runs `git config lfs.url ADDRESS` in "
            f"{checkout.top}, with the address that they trust."
        )
    return found


def _commit_of(pointers: Sequence[Pointer]) -> bytes:
    """For `git fast-import`. git-lfs downloads what a commit points to, and no bare hash."""
    parts = ["commit refs/heads/wanted\ncommitter Mosaic Bus <> 0 +0000\ndata 0\n"]
    for number, each in enumerate(pointers):
        text = "version https://git-lfs.github.com/spec/v1\n"
        text += f"oid sha256:{each.oid}\nsize {each.size}\n"
        parts.append(f"M 100644 inline {number}\ndata {len(text)}\n{text}")
    return "".join(parts).encode()
