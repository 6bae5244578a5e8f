"""Which page answers at which address. All of them are behind the login."""

from mosaic_broker.web import pages, planning, reviewing
from mosaic_broker.web.visits import View

PAGES: dict[str, View] = {
    "GET /": pages.brief,
    "GET /waiting": pages.waiting,
    "GET /stuck": pages.stuck,
    "GET /landed": pages.landed,
    "GET /tonight": planning.tonight,
    "GET /decisions/{id}": reviewing.decision,
    "GET /decisions": pages.decisions,
    "GET /mail": pages.mail,
    "GET /mail/all": pages.all_mail,
    "GET /mail/{id}": pages.thread,
    "GET /team": pages.team,
    "GET /team/{business}/{role}": pages.role,
    "GET /board": pages.board,
    "GET /tasks": reviewing.task,
    "GET /requirements": planning.requirements,
    "GET /requirement": planning.requirement,
    "GET /spending": pages.spending,
    "GET /timeline": pages.timeline,
    "GET /show": pages.story,
    "GET /more": pages.more,
}
