"""multipart/form-data, as `curl -F` and browsers send it."""

import io

import python_multipart
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File

from jitney_runtime.core.errors import InvalidRequestError, TooLargeError, shorten


def read_upload(body: bytes, content_type: bytes, max_parts: int) -> tuple[list[bytes], dict[str, str]]:
    """The files in order, and the other fields."""
    files: list[bytes] = []
    fields: list[tuple[str, str]] = []

    def count() -> None:
        if len(files) + len(fields) > max_parts:
            raise TooLargeError(f"the upload has more than the limit of {max_parts} parts")

    def on_file(file: File) -> None:
        assert isinstance(file.file_object, io.BytesIO)
        files.append(file.file_object.getvalue())
        count()

    def on_field(field: Field) -> None:
        name, value = ((each or b"").decode(errors="replace") for each in (field.field_name, field.value))
        fields.append((name, value))
        count()

    try:
        in_memory = {"MAX_MEMORY_FILE_SIZE": len(body)}
        parser = python_multipart.create_form_parser(
            {"Content-Type": content_type}, on_field, on_file, config=in_memory
        )
        parser.write(body)
        parser.finalize()
    except (FormParserError, ValueError) as error:
        raise InvalidRequestError(f"the multipart body is malformed: {shorten(str(error), 200)}") from error
    if not body.rstrip().endswith(b"--"):
        raise InvalidRequestError("the multipart body is truncated")
    if not files:
        raise InvalidRequestError("the upload has no file; with curl, use -F file=@picture.jpg")
    return files, dict(fields)
