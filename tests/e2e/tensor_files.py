"""Writes tensors as torch.save and numpy.save do, with neither library."""

import io
import math
import pickle
import struct
import zipfile

# For each dtype: struct's letter, torch's storage and NumPy's kind.
DTYPES = {
    "float16": ("e", "HalfStorage", "f2"),
    "float32": ("f", "FloatStorage", "f4"),
    "float64": ("d", "DoubleStorage", "f8"),
    "int64": ("q", "LongStorage", "i8"),
    "uint8": ("B", "ByteStorage", "u1"),
    "bfloat16": ("f", "BFloat16Storage", None),
}


def elements(numbers, dtype):
    packed = struct.pack(f"<{len(numbers)}{DTYPES[dtype][0]}", *numbers)
    return b"".join(packed[at + 2 : at + 4] for at in range(0, len(packed), 4)) if dtype == "bfloat16" else packed


def pickled(value):
    """The opcodes that push a plain value."""
    return pickle.dumps(value, protocol=2)[2:-1]


def write_pt(file, content, shape, dtype, function="torch._utils\n_rebuild_tensor_v2", is_aligned=False):
    """`content` holds the elements. torch.save aligns them to 64 bytes in the file."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    storage = pickled("storage") + f"ctorch\n{DTYPES[dtype][1]}\n".encode()
    storage += b"".join(map(pickled, ("0", "cpu", len(content) // len(elements([0], dtype)))))
    view = b"".join(map(pickled, (0, tuple(shape), tuple(strides), False)))
    program = b"\x80\x02c%b\n((%btQ%bccollections\nOrderedDict\n)RtR." % (function.encode(), storage, view)
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in (("data.pkl", program), ("data/0", content), ("version", "3\n")):
            member = zipfile.ZipInfo(f"archive/{name}")
            if is_aligned:
                padding = -(archive.fp.tell() + zipfile.sizeFileHeader + len(member.filename) + 4) % 64
                member.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
            archive.writestr(member, data)


def pt(numbers, shape=None, dtype="float32", **options):
    file = io.BytesIO()
    write_pt(file, elements(numbers, dtype), (len(numbers),) if shape is None else shape, dtype, **options)
    return file.getvalue()


def npy(numbers, shape=None, dtype="float32"):
    shape = (len(numbers),) if shape is None else tuple(shape)
    header = f"{{'descr': '<{DTYPES[dtype][2]}', 'fortran_order': False, 'shape': {shape}, }}".ljust(117) + "\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + elements(numbers, dtype)
