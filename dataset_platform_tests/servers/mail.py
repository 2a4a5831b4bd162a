"""An SMTP server on loopback that keeps what it is sent."""

import email
import email.policy
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from aiosmtpd.controller import Controller

from dataset_platform_tests.servers.processes import HOST, free_ports


@dataclass
class Mail:
    to: str
    subject: str
    body: str
    message: email.message.EmailMessage


class Mailbox:
    def __init__(self, port):
        self.settings = {"host": HOST, "port": port, "security": "none", "from": "dsp@example.com"}
        self.mails, self.refused = [], set()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refused:
            return "451 Try again later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mails.append(Mail(", ".join(envelope.rcpt_tos), message["Subject"], message.get_content(), message))
        return "250 OK"

    def take(self) -> list[Mail]:
        taken, self.mails = self.mails, []
        return taken

    def subjects(self) -> list[str]:
        return [mail.subject for mail in self.take()]


@contextmanager
def mail_server(**options):
    (port,) = free_ports(1)
    mailbox = Mailbox(port)
    server = Controller(mailbox, hostname=HOST, port=port, server_hostname="localhost", ready_timeout=60, **options)
    server.start()
    try:
        yield mailbox
    finally:
        server.stop()


@pytest.fixture
def mail():
    with mail_server() as mailbox:
        yield mailbox
