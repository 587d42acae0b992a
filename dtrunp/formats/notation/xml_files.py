"""Parsing plain and compressed XML files."""

import io
import zipfile
import zlib
from typing import TypeAlias

from lxml import etree

from ...errors import InputError
from .. import BYTES_PER_MEGABYTE, MAX_XML_BYTES

Element: TypeAlias = etree._Element

# `xml:id` is renamed to this before parsing: lxml rejects duplicate ids, and verovio writes some.
ID_ATTRIBUTE = "xml-id"

_ZIP_SIGNATURE = b"PK"


def parse_xml_file(data: bytes) -> Element:
    """Return the root element of an XML file, or of the score in an .mxl archive."""
    if data.startswith(_ZIP_SIGNATURE):
        data = _extract_compressed_score(data)
    return parse_xml_tree(data)


def parse_xml_tree(data: bytes) -> Element:
    """Parse XML without resolving entities, renaming `xml:id` to `ID_ATTRIBUTE`."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        return etree.fromstring(data.replace(b" xml:id=", f" {ID_ATTRIBUTE}=".encode()), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"damaged XML ({error.msg})") from error


def extract_text(element: Element | None) -> str:
    """Return all text within `element` with whitespace normalised, or "" for None."""
    if element is None:
        return ""
    words = " ".join(map(str, element.itertext())).split()
    return " ".join(words)


def _extract_compressed_score(data: bytes) -> bytes:
    """Return the score in an .mxl archive: the first root file that its container lists."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            container = parse_xml_tree(_read_zip_member(archive, "META-INF/container.xml"))
            root_file = container.find(".//{*}rootfile")
            score_path = "" if root_file is None else root_file.get("full-path", "")
            return _read_zip_member(archive, score_path)
    except KeyError as error:
        raise InputError("a zip file with no score listed in META-INF/container.xml") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"damaged zip file ({error})") from error


def _read_zip_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Return a member within the size limit. `zipfile` never reads beyond the declared size."""
    if archive.getinfo(name).file_size > MAX_XML_BYTES:
        max_megabytes = MAX_XML_BYTES // BYTES_PER_MEGABYTE
        raise InputError(f"unpacks to more than the limit of {max_megabytes} MB")
    with archive.open(name) as member:
        return member.read(MAX_XML_BYTES)
