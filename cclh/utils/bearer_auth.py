"""Bearer token verification, shared by all HTTP and gRPC endpoints that accept data."""

import hmac


def is_token_valid(authorization: str, token: str) -> bool:
    """Return whether the header value `authorization` is `Bearer` followed by `token`.

    The comparison takes constant time. An empty `token` matches nothing.
    """
    scheme, _, presented_token = authorization.partition(" ")
    is_equal = hmac.compare_digest(presented_token.strip().encode(errors="replace"), token.encode())
    return bool(token) and scheme.lower() == "bearer" and is_equal
