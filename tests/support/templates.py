"""The ordinary decoder as the judge of a template."""

from itertools import compress

from msgspec.structs import replace


def check_against_decoder(template, bodies, decode):
    """Gives whether each body fits."""
    stack, fits = template.read(bodies)
    for body, found in zip(compress(bodies, fits), stack, strict=True):
        try:
            expected = decode(body)
        except Exception as error:
            raise AssertionError(f"{body} fits, and the decoder refuses it") from error
        assert expected.id is None and _comparable(found) == _comparable(expected.request), body
    return list(map(bool, fits))


def _comparable(request):
    items = [[(name, each.dtype, each.shape, _values(each)) for name, each in item.items()] for item in request.items]
    return replace(request, items=items)


def _values(array):
    return array.tolist() if array.dtype.hasobject else array.tobytes()
