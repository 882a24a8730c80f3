"""A run's git objects: dulwich's store, with writes that survive a power cut.

dulwich's own writes take lock files, which a crash leaves behind and on which two processes collide.
"""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from dulwich.object_store import DiskObjectStore
from dulwich.objects import ObjectID, RawObjectID, ShaFile
from dulwich.pack import Pack, PackFileDisappeared, write_pack_index, write_pack_objects

from supervisor.git.durable import draft_in, make_folder, publish, sync_folder, write_durably

_FEWEST_IN_A_PACK = 20
_BATCH_BYTES = 32_000_000
_MOST_PACKS = 60
# No ref points to a checkpoint, so `git gc` has to be told to leave them.
_CONFIG = b"[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\npreciousObjects = true\n"


class Objects(DiskObjectStore):
    """What is added can be read at once, and is on disk after `flush`."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory / "objects")
        self._folder = directory / "objects"
        self._lender: Path | None = None
        self._unsynced: set[Path] = set()
        self._unwritten: dict[bytes, ShaFile] = {}
        self._unwritten_bytes = 0
        self._known_packs = self.packs

    def borrow_from(self, lender: Path) -> None:
        """Share another repository's objects by hard links, which outlast its `git gc` and its removal."""
        self._lender = lender
        for index in lender.glob("pack/*.idx"):
            if self._link(f"pack/{index.stem}.pack"):
                self._link(f"pack/{index.name}")
        self._known_packs = self.packs

    def add_object(self, obj: ShaFile) -> None:
        if self._is_packed(obj):
            return
        loose = _loose_name(obj)
        if not (os.path.lexists(f"{self._folder}/{loose}") or self._link(loose)):
            self._queue(obj)

    def get_raw(self, name: RawObjectID | ObjectID) -> tuple[int, bytes]:
        if (obj := self._unwritten.get(name)) is not None:
            return obj.type_num, obj.as_raw_string()
        return super().get_raw(name)

    def flush(self) -> None:
        """A few objects get a file each. Many get a pack, which takes one sync for them all."""
        if len(self._unwritten) >= _FEWEST_IN_A_PACK:
            self._write_pack(list(self._unwritten.values()))
        else:
            for obj in self._unwritten.values():
                write_durably(self._folder / _loose_name(obj), obj.as_legacy_object())
        self._unwritten, self._unwritten_bytes = {}, 0
        while self._unsynced:
            sync_folder(self._unsynced.pop())

    def merge_small_packs(self) -> None:
        """dulwich keeps files open for each pack that it searches, and a process may have only so many."""
        if len(self._known_packs) <= _MOST_PACKS:
            return
        with suppress(FileNotFoundError, PackFileDisappeared):  # another process is merging them
            small = sorted(self._folder.glob("pack/*.idx"), key=_pack_size)[: -_MOST_PACKS // 2]
            for index in small:
                with Pack(str(index.with_suffix("")), object_format=self.object_format) as pack:
                    for obj in pack.iterobjects():
                        self._queue(obj)
            self.flush()
            for index in small:
                index.unlink()
                index.with_suffix(".pack").unlink()
        self.close()  # forgets the packs that are gone
        self._known_packs = self.packs

    def _is_packed(self, obj: ShaFile) -> bool:
        """`in` would list the packs afresh for each object that it does not find."""
        with suppress(PackFileDisappeared):
            return any(obj.id in pack for pack in self._known_packs)
        return False

    def _queue(self, obj: ShaFile) -> None:
        self._unwritten[obj.id] = obj
        self._unwritten_bytes += obj.raw_length()
        if self._unwritten_bytes > _BATCH_BYTES:
            self.flush()

    def _write_pack(self, objects: list[ShaFile]) -> None:
        """The pack, then the index that makes it visible. The name is new, so merging never removes what it wrote."""
        folder, name = self._folder / "pack", f"pack-{os.urandom(20).hex()}"
        with draft_in(folder) as pack, draft_in(folder) as index:
            places, checksum = write_pack_objects(pack, objects, self.object_format, compression_level=1)
            write_pack_index(index, sorted((sha, *place) for sha, place in places.items()), checksum)
            publish(pack, folder / f"{name}.pack")
            publish(index, folder / f"{name}.idx")
        self._unsynced.add(folder)

    def _link(self, name: str) -> bool:
        """False if the lender lacks it, or is on another disk."""
        if not (self._lender and os.path.lexists(f"{self._lender}/{name}")):
            return False
        if (folder := (self._folder / name).parent) not in self._unsynced:
            folder.mkdir(exist_ok=True)
            self._unsynced |= {folder, self._folder}
        with suppress(OSError):
            os.link(f"{self._lender}/{name}", f"{self._folder}/{name}")
            return True
        return False


@contextmanager
def open_objects(directory: Path) -> Iterator[Objects]:
    """What is added is on disk when the block ends."""
    with closing(Objects(directory)) as objects:
        objects.merge_small_packs()
        yield objects
        objects.flush()


def create_repository(directory: Path) -> bool:
    """Make `directory` a bare repository. False if it already is one."""
    if (directory / "HEAD").exists():
        return False
    make_folder(directory / "refs")
    make_folder(directory / "objects")
    write_durably(directory / "config", _CONFIG)
    write_durably(directory / "HEAD", b"ref: refs/heads/none\n")
    return True


def _loose_name(obj: ShaFile) -> str:
    name = obj.id.decode()
    return f"{name[:2]}/{name[2:]}"


def _pack_size(index: Path) -> int:
    return index.with_suffix(".pack").stat().st_size
