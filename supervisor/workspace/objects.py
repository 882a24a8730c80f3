"""A bare git directory that we write ourselves, one pack for each checkpoint.

Going through git would take several processes a checkpoint, an index whose lock a crash leaves behind, and a sync for
each new file. The format is that of gitformat-pack(5), without deltas, so git reads what is here.
"""

import hashlib
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Literal

from supervisor.workspace.durable import draft_in, make_folder, publish, sync_folder, write_durably

Kind = Literal["blob", "tree"]

_TYPE_NUMBERS = {"tree": 2, "blob": 3}
_ID_SIZE = 20
_INDEX_START = b"\xfftOc\0\0\0\2"
_FAR = 1 << 31  # an offset from here on goes into a table of its own
# No ref points to a checkpoint, so `git gc` has to be told to leave them.
_CONFIG = b"[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\npreciousObjects = true\n"


class Objects:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._packs = directory / "objects" / "pack"
        self._indexed: set[Path] = set()
        self._places: dict[bytes, tuple[Path, int]] = {}

    def __contains__(self, object_id: bytes) -> bool:
        return object_id in self._places

    def has(self, object_id: bytes) -> bool:
        """Unlike `in`, this also looks at what other processes have written."""
        if object_id not in self._places:
            self._load_indexes()
        return object_id in self._places

    def read(self, object_id: bytes) -> bytes:
        """Raises KeyError for an unknown object, and zlib.error for a damaged one."""
        pack, offset = self._places[object_id]
        with pack.open("rb") as file:
            file.seek(offset)
            while file.read(1) >= b"\x80":  # the type and the size
                pass
            inflater, pieces = zlib.decompressobj(), []
            while not inflater.eof:
                if not (piece := file.read(16_384)):
                    raise zlib.error(f"{pack.name} is cut short")
                pieces.append(inflater.decompress(piece))
        return b"".join(pieces)

    @contextmanager
    def new_pack(self) -> Iterator["Pack"]:
        """What is added to the pack is on disk when the block ends. After an error, none of it is."""
        if not (self._indexed and self._packs.is_dir()):
            self._prepare()
        with ExitStack() as cleanup:
            pack = Pack(self, self._packs, cleanup)
            yield pack
            if index := pack.seal():
                self._load_index(index)

    def _prepare(self) -> None:
        if not (self._directory / "HEAD").exists():
            make_folder(self._directory / "refs")
            write_durably(self._directory / "config", _CONFIG)
            write_durably(self._directory / "HEAD", b"ref: refs/heads/none\n")
        make_folder(self._packs)
        sync_folder(self._packs)  # the last writer may have died just before it did this
        self._indexed, self._places = set(), {}
        self._load_indexes()

    def _load_indexes(self) -> None:
        for index in set(self._packs.glob("*.idx")) - self._indexed:
            self._load_index(index)

    def _load_index(self, index: Path) -> None:
        data, pack = index.read_bytes(), index.with_suffix(".pack")
        if _sha1(data[:-_ID_SIZE]) != data[-_ID_SIZE:] or not pack.exists():
            return  # damaged: its objects count as absent, and are saved again when they are next seen
        ids_at = len(_INDEX_START) + 256 * 4
        (count,) = struct.unpack_from(">I", data, ids_at - 4)
        offsets_at = ids_at + count * (_ID_SIZE + 4)
        for number, offset in enumerate(struct.unpack_from(f">{count}I", data, offsets_at)):
            if offset >= _FAR:
                (offset,) = struct.unpack_from(">Q", data, offsets_at + 4 * count + 8 * (offset - _FAR))
            start = ids_at + number * _ID_SIZE
            self._places[data[start : start + _ID_SIZE]] = (pack, offset)
        self._indexed.add(index)


class Pack:
    """The objects that one checkpoint adds. With none, it touches no file."""

    def __init__(self, objects: Objects, folder: Path, cleanup: ExitStack) -> None:
        self._objects = objects
        self._folder = folder
        self._cleanup = cleanup
        self._draft: IO[bytes] | None = None
        self._records: dict[bytes, tuple[int, int]] = {}  # CRC and offset

    def add(self, kind: Kind, content: bytes) -> bytes:
        """Returns the object's id."""
        object_id = _sha1(b"%s %d\0%s" % (kind.encode(), len(content), content))
        if object_id not in self._objects and object_id not in self._records:
            if self._draft is None:
                self._draft = self._cleanup.enter_context(draft_in(self._folder))
                self._draft.write(_pack_start(0))
            record = _record_start(kind, len(content)) + zlib.compress(content, level=1)
            self._records[object_id] = (zlib.crc32(record), self._draft.tell())
            self._draft.write(record)
        return object_id

    def seal(self) -> Path | None:
        """Publish the pack, then the index that makes it visible. Returns the index."""
        if self._draft is None:
            return None
        self._draft.seek(0)
        self._draft.write(_pack_start(len(self._records)))
        self._draft.seek(0)
        checksum = hashlib.sha1(usedforsecurity=False)
        while piece := self._draft.read(1 << 20):
            checksum.update(piece)
        self._draft.write(checksum.digest())
        index = self._folder / f"pack-{checksum.hexdigest()}.idx"
        publish(self._draft, index.with_suffix(".pack"))
        write_durably(index, _index_of(self._records, checksum.digest()))
        return index


def _pack_start(count: int) -> bytes:
    return struct.pack(">4sII", b"PACK", 2, count)


def _record_start(kind: Kind, size: int) -> bytes:
    """The type, then the size from its lowest bits up. A byte's top bit says that another follows."""
    start, size = bytearray([_TYPE_NUMBERS[kind] << 4 | size & 0x0F]), size >> 4
    while size:
        start[-1] |= 0x80
        start.append(size & 0x7F)
        size >>= 7
    return bytes(start)


def _index_of(records: dict[bytes, tuple[int, int]], pack_checksum: bytes) -> bytes:
    ids = sorted(records)
    first_bytes = [object_id[0] for object_id in ids]
    offsets: list[int] = []
    far: list[int] = []
    for _, offset in map(records.__getitem__, ids):
        offsets.append(offset if offset < _FAR else _FAR + len(far))
        if offset >= _FAR:
            far.append(offset)
    tables = (
        _INDEX_START,
        struct.pack(">256I", *(bisect_right(first_bytes, byte) for byte in range(256))),
        *ids,
        struct.pack(f">{len(ids)}I", *(records[object_id][0] for object_id in ids)),
        struct.pack(f">{len(ids)}I{len(far)}Q", *offsets, *far),
        pack_checksum,
    )
    index = b"".join(tables)
    return index + _sha1(index)


def _sha1(data: bytes) -> bytes:
    return hashlib.sha1(data, usedforsecurity=False).digest()
