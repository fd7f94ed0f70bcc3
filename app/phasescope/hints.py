"""What to try for each kind of error."""

UNDER_IGNORE_EOS = " (sent with ignore_eos)"  # ends the message of an error that the field may have caused
PASSED_ON = " (passed on to the application)"  # ends the message of an error in a capture

_PASSED_ON_HINT = "The application has the server's own words. A capture keeps none, since they may quote a prompt."
_IGNORE_EOS_HINT = (
    "ignore_eos makes a model go on past its end, which some parsers and grammars refuse. "
    """Unless the server's log shows another cause, leave it out: --extra-body '{"ignore_eos": null}'."""
)
_HINTS = {
    "connect": "Check that the server is running and that the host and port are right.",
    "tls": "Give a private CA with --ca-cert, skip the check with --insecure, or use http:// if there is no TLS.",
    "timeout": "The server sent no token for too long. Lower the load, or raise --stall-timeout.",
    "not_a_stream": 'Check the address: a login page, or a gateway that ignores "stream", may be in front.',
    "stream_error": "The server gave up mid-request, as many do when overloaded. Look in its log.",
    "bad_event": "The reply does not follow the API. Check --api, and any proxy that rewrites replies.",
    "too_large": "One event was over 16 MiB. Check that the address is a streaming LLM API.",
    "truncated": "The server died or gave up (Ollama does on a repeating answer), or a proxy cut the stream.",
    "cut_short": "The server forces the length, so a gateway hid a broken stream, or something caps the answers.",
    "other_model": "A gateway fell back on another model. Turn its fallbacks off, or lower the load.",
    "empty": "The model said nothing. A reasoning model may need more --output-tokens.",
    "endless": "The server ignores max_tokens. Give it a limit of its own, or name one that it obeys in --extra-body.",
    "client_limit": "The limit is phasescope's or this machine's. Lower the load, add --workers or raise ulimit -n.",
    "not_read": "The application got the reply. If it is compressed, have it send Accept-Encoding: gzip.",
    "error": "Another tool recorded this failure. Look in its log, and in the server's.",
    "http_3": "Redirects are not followed. Use the address that it points to.",
    "http_400": "The server refused the request. Check --model, the lengths and --extra-body.",
    "http_401": "Give a key with --api-key or PHASESCOPE_API_KEY.",
    "http_403": "The key may not use this model or route. Check --api-key and --header.",
    "http_404": "Check the address, --api and --model.",
    "http_405": "Check the address and --api.",
    "http_407": "The proxy wants credentials. Put them in HTTP_PROXY or HTTPS_PROXY, or set NO_PROXY.",
    "http_413": "The prompt is too large for the server or its gateway. Lower --input-tokens.",
    "http_429": "The server hit a rate limit or its queue is full. Lower the load, or raise the limit.",
    "http_4": "The server refused the request. Check --model, the lengths and --extra-body.",
    "http_502": "The gateway cannot reach the server behind it.",
    "http_503": "The server is overloaded or still loading its model.",
    "http_504": "The gateway's time limit is shorter than the wait. Raise it, or lower the load.",
    "http_529": "The server is overloaded. Lower the load.",
    "http_5": "The server failed. Look in its log.",
}


def hint_for(kind: str, message: str = "") -> str:
    if message.endswith(UNDER_IGNORE_EOS):
        return _IGNORE_EOS_HINT
    if message.endswith(PASSED_ON):
        return _PASSED_ON_HINT
    status_class = kind[: len("http_5")]
    return _HINTS.get(kind) or _HINTS.get(status_class, "Check the address and --api.")
