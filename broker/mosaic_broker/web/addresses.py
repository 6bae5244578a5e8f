"""Which page answers at which address. All of them are behind the login."""

from mosaic_broker.web import pages
from mosaic_broker.web.visits import View

PAGES: dict[str, View] = {
    "GET /": pages.brief,
    "GET /waiting": pages.waiting,
    "GET /decisions/{id}": pages.decision,
    "GET /mail": pages.mail,
    "GET /mail/all": pages.all_mail,
    "GET /mail/{id}": pages.thread,
    "GET /team": pages.team,
    "GET /team/{business}/{role}": pages.role,
    "GET /board": pages.board,
    "GET /tasks": pages.task,
    "GET /requirements": pages.requirements,
    "GET /requirement": pages.requirement,
    "GET /spending": pages.spending,
    "GET /timeline": pages.timeline,
    "GET /show": pages.story,
    "GET /passkeys": pages.passkeys,
    "GET /more": pages.more,
}
