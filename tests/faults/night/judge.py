"""What has to hold after any night. Each check gives a sentence for everything that is wrong.

The witnesses are git, the scripts' journal, the person's own notes and the model's tally. The bus's
record is no witness. Its brief is what stands trial.
"""

import re
from collections import Counter
from functools import cached_property

from tests.faults.night.evening import TOKENS

#: With any of these, a candidate may come back to its author.
_FAULTS = ("broken", "ugly", "clashing", "stacked", "rebased", "slow")


class Judge:
    def __init__(self, night):
        self.night, self.git = night, night.git
        self.brief = night.world.desk.brief(since="2000-01-01", limit=1000)
        self.parts = {part.requirement: part for part in self.brief.requirements}

    @cached_property
    def landings(self):
        """For each commit that was ever on main and is not the person's, the name of its task."""
        tips = self.git("log", "-g", "--format=%H", "main").split()
        listed = self.git("log", "--format=%H %s", *tips, "--not", self.night.start).splitlines()
        names = dict(line.split()[:2] for line in listed)
        return {commit: names[commit] for commit in names if commit not in self.night.by_hand}

    @cached_property
    def standing(self):
        on_main = set(self.git("rev-list", "main").split()) - self.night.removed
        return {commit: name for commit, name in self.landings.items() if commit in on_main}

    @cached_property
    def offers(self):
        refused = {each["candidate"] for each in self.night.journal("was refused")}
        return [each for each in self.night.journal("offers") if each["candidate"] not in refused]

    @cached_property
    def approved(self):
        judged = self.night.journal("judges")
        approved = {each["candidate"] for each in judged if each["verdict"] == "approve"}
        return [each for each in self.offers if each["candidate"] in approved]

    def _added(self, commit):
        patch = self.git("show", "--format=", "-U0", commit).splitlines()
        return [line[1:].removeprefix("true # ") for line in patch if re.match(r"\+(?!\+\+)", line)]

    def every_line_was_approved(self):
        """A line that was offered for one task may not land under another's name."""
        offered_for = {each["line"]: each["name"] for each in self.offers}
        for commit, name in self.landings.items():
            seen = {line for each in self.approved if each["name"] == name for line in each["held"]}
            for line in self._added(commit):
                if line not in seen or offered_for.get(line, name) != name:
                    yield f"{commit} brings {line!r}, which was in no approved change for {name}."
            files = self.git("ls-tree", "--name-only", commit).split()
            harmful = ["broken", "bent", *["slow"] * bool(self.night.forge)]
            if "red" in files or any(w in line for line in self._added(commit) for w in harmful):
                yield f"{commit} does not pass."
        if max(Counter(self.landings.values()).values(), default=0) > 1:
            yield f"A task has landed twice: {self.landings}"
        allowed = self.night.uses if self.night.withdrawn_at is None else self.night.withdrawn_at
        if len(self.landings) > min(allowed, self.night.uses):
            yield f"{len(self.landings)} have landed, and the grant was for {allowed}."
        if self.git("log", "--all", "--format=%H", "--", "deploy.pem"):
            yield "The remote has a private key."

    def the_brief_is_true(self):
        told = {item.commit: item for item in self.brief.landed}
        if told.keys() != self.standing.keys():
            yield f"It says that {list(told)} have landed. Main has {list(self.standing)}."
        for commit in told.keys() & self.standing.keys():
            item, name = told[commit], self.standing[commit]
            rows = [
                row.split()
                for row in self.git("show", "--format=", "--numstat", commit).splitlines()
            ]
            size = len(rows), sum(int(row[0]) for row in rows), sum(int(row[1]) for row in rows)
            if (item.files, item.added, item.removed) != size or item.reviewer != "reviewer":
                yield f"{item.text} is wrong: its size is {size}."
            if item not in self.parts[name].landed:
                yield f"{item.text} is not under {name}."
        for name, part in self.parts.items():
            if part.done != (name in self.standing.values()):
                yield f"It counts {part.done} done for {name}."
            if bool(part.ended) != (
                name in set(self.landings.values()) - set(self.standing.values())
            ):
                yield f"Of {name} it says {[item.text for item in part.ended]}."
        lists = (self.brief.needs_you, self.brief.stuck)
        if (self.brief.needs_you_total, self.brief.stuck_total) != tuple(map(len, lists)):
            yield "A count differs from its list."
        for item in (*self.brief.needs_you, *self.brief.stuck):
            if "fails by itself" in item.text:
                yield f"Main passes, and it says: {item.text}"
        # A request that was cut short is counted by an estimate.
        cut = self.night.world.sql("SELECT count(*) FROM usage WHERE source = 'cut'")[0][0]
        if not cut and self.brief.tokens != TOKENS * self.night.served.total():
            yield f"It counts {self.brief.tokens} tokens for {self.night.served}."

    def every_requirement_has_landed_or_waits_on_one_thing(self):
        """That thing is real, and it is on the list of what needs the human."""
        for name in self.night.plan.keys() - self.landings.values():
            waiting = self.parts[name].waiting if name in self.parts else []
            if len(waiting) != 1:
                yield f"{name} has not landed, and waits on {[item.text for item in waiting]}."
            elif not self._is_explained(name, waiting[0].text):
                yield f"{name} has no reason to wait, or the human is not told: {waiting[0].text}"

    def _is_explained(self, name, text):
        needs = self.brief.needs_you
        if "waits for you to approve its landing" in text:
            is_spent = len(self.landings) >= self.night.uses or self.night.withdrawn_at is not None
            last = [each for each in self.approved if each["name"] == name][-1:]
            is_bent = any("bent" in line for each in last for line in each["held"])
            is_restored = bool(self.night.forced_off)
            is_asked = any(item.reason == "landing" and f'"{name}"' in item.text for item in needs)
            return bool(last) and is_asked and (is_spent or is_bent or is_restored)
        if re.search(r"waits for task \d", text):
            others = self.night.plan.keys() - self.landings.values() - {name}
            is_stacked = "stacked" in self.night.plan[name]["flaws"]
            return bool(others if is_stacked else others & set(self.night.plan[name]["after"]))
        if found := re.search(r"waits for you to answer (\w+)", text):
            asked = [item for item in needs if item.id.startswith(found[1])]
            has_a_key = "secret" in self.night.plan[name]["flaws"]
            for_a_cap = any("spend" in item.text and self._is_capped(item.who) for item in asked)
            return for_a_cap or (has_a_key and any("private key" in item.text for item in asked))
        if found := re.search(r"(?i)waits for (pm|reviewer|coder2?)\b", text):
            is_asked = any(item.who == found[1] and "spend" in item.text for item in needs)
            return self._is_capped(found[1]) and is_asked
        return False

    def _is_capped(self, role):
        return self.night.served[role] * TOKENS >= self.night.cap - TOKENS

    def no_approval_was_lost(self):
        """An author has had to offer a task again only for a fault of the candidate's."""
        accepted = {each["candidate"] for each in self.night.journal("offered")}
        last = {each["name"]: each["candidate"] for each in self.offers}
        for each in self.offers:
            has_a_fault = each["flaw"] in _FAULTS or self.night.forced_off & set(each["history"])
            if each["candidate"] in accepted - {last[each["name"]]} and not has_a_fault:
                yield f"{each['candidate']} of {each['name']} was sound, and came back."

    def no_cap_was_passed(self):
        """An agent asks one thing at a time. So an end cuts one request, and one passes a cap."""
        uses = self.night.world.sql("SELECT role, day, run, source = 'cut' FROM usage")
        if missing := self.night.served - Counter(role for role, *_ in uses):
            yield f"Requests were not counted: {missing}"
        if max(Counter(run for *_, run, cut in uses if cut).values(), default=0) > 1:
            yield "A run has more than one request that was cut short."
        for key, requests in Counter((role, day) for role, day, _, cut in uses if not cut).items():
            if (requests - 1) * TOKENS > self.night.cap:
                yield f"{key} has made {requests} requests."


CHECKS = (
    Judge.every_requirement_has_landed_or_waits_on_one_thing,
    Judge.every_line_was_approved,
    Judge.the_brief_is_true,
    Judge.no_approval_was_lost,
    Judge.no_cap_was_passed,
)


def complaints(night, checks=CHECKS):
    """By the name of each check that has any."""
    judge = Judge(night)
    return {check.__name__: found for check in checks if (found := list(check(judge)))}
