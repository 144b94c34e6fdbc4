"""Who is admitted: whoever shows the sandbox's access token."""

import hashlib
import hmac

from .request import Refusal, Request

COOKIE = "cubicle-gate"


def _take(pairs: str, separator: str, name: str) -> tuple[list[str], str]:
    """The values of one name, and the other pairs."""
    items = [item.strip() for item in pairs.split(separator) if item.strip()]
    values = [item.partition("=")[2] for item in items if item.startswith(f"{name}=")]
    return values, separator.join(item for item in items if not item.startswith(f"{name}="))


def _is_from_own_page(request: Request) -> bool:
    """All sandboxes are one site to a browser, so SameSite does not keep their pages apart."""
    headers = request.headers
    return headers.get("origin", request.origin) == request.origin and (
        headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        or (request.method == "GET" and headers.get("sec-fetch-dest") == "document")
    )


def _move_to_cookie(request: Request, token: str) -> Refusal:
    if "x-forwarded-prefix" in request.headers:
        return Refusal(400, "Open this port by its host name: by path, sandboxes share an origin.")
    secure = "; Secure" if request.origin.startswith("https:") else ""
    headers = {
        "Location": request.origin + request.target,
        "Set-Cookie": f"{COOKIE}={token}; Path=/; HttpOnly; SameSite=Lax{secure}",
    }
    return Refusal(303, "Admitted.", headers)


def admit(request: Request, token_digest: str) -> None:
    """Removes the token from the request. Raises a Refusal unless the service is to get it."""

    def valid(tokens: list[str]) -> str | None:
        for token in tokens:
            digest = hashlib.sha256(token.encode()).hexdigest()
            if hmac.compare_digest(digest, token_digest):
                return token
        return None

    in_query, request.query = _take(request.query, "&", "token")
    in_cookie, cookies = _take(request.headers.pop("cookie", ""), ";", COOKIE)
    if cookies:
        request.headers["cookie"] = cookies
    if valid([request.headers.pop("x-access-token", "")]):
        return
    if token := valid(in_query):
        if "text/html" in request.headers.get("accept", ""):
            raise _move_to_cookie(request, token)
    elif not valid(in_cookie):
        raise Refusal(401, "This port needs the sandbox's token, in X-Access-Token or as ?token=.")
    elif not _is_from_own_page(request):
        raise Refusal(403, "A page of another origin may not use this port.")
