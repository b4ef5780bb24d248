"""The provisioner's HTTP connections. httptools parses them, which takes a fraction of the time that h11 does."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from agentwatch import limits
from agentwatch.web.connections import ANSWERING, ARRIVING, IDLE, ImpatientConnection

_MOST_QUEUED = 8  # Requests behind the one that is being answered. uvicorn would keep any number.


class HttpToolsConnection(ImpatientConnection, HttpToolsProtocol):
    _is_in_a_request = False
    _unparsed = 0  # Bytes since the last whole head, or piece of a body. httptools sets them no limit.
    _of_the_body = 0

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        self._of_the_body = 0
        super().data_received(data)
        self._note_the_phase()
        self._count_body(self._of_the_body)
        if self._unparsed > limits.REQUEST_HEAD and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= _MOST_QUEUED:
            raise ValueError("too many requests before an answer")  # uvicorn answers 400, and hangs up.
        super().on_message_begin()
        self._is_in_a_request = True

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade() and self.parser.get_method() != b"GET":
            self.send_400_response("Send this request over HTTP/1.1, with no Upgrade header.")
            raise ValueError("httptools would drop the body")
        super().on_headers_complete()
        self._unparsed = 0
        self.headers = []  # For any trailers, which must not pass for headers that a proxy has checked.

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._unparsed = 0
        self._of_the_body += len(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._is_in_a_request = False

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._note_the_phase()

    def _note_the_phase(self) -> None:
        latest = self.cycle
        if self.pipeline or (latest and not latest.more_body and not latest.response_complete):
            self._enter(ANSWERING)
        else:
            self._enter(ARRIVING if self._is_in_a_request else IDLE)
