"""Runs of jobs that reuse a template or a named sandbox."""

from harness import stdout
from people import Person

# More than one caller in turn can keep busy.
ROUNDS = 12
TURNS = 4
MANY_FILES = "cd src/app; for n in $(seq 30); do mkdir -p d$n/x/y; (cd d$n; touch $(seq 99)); done"
DEEP = "d7/x/y"


class Series:
    """Jobs of one kind. The tmpfs at a sandbox's root has the id of the template that made it."""

    def __init__(self, client, **params):
        self.client, self.params = client, params

    def run(self, script):
        result = self.client.run(f"stat -fc %i /\n{script}", **self.params)
        assert result["reason"] == "exited", result
        result["template"], _, result["said"] = stdout(result).partition("\n")
        return result

    def pair(self, first, second, between=lambda: None):
        """The results of two jobs from one template. The first may be run several times."""
        for _ in range(ROUNDS):
            earlier = self.run(first)
            between()
            for _ in range(TURNS):
                later = self.run(f"[ $(stat -fc %i /) = {earlier['template']} ] || exit\n{second}")
                if later["template"] == earlier["template"]:
                    return earlier, later
        raise AssertionError("no template served a second job")

    def warm_up(self):
        self.pair(":", ":")
        return self


def person_with_repository(start_daemon, scratch, uid):
    me = Person(start_daemon, scratch, uid)
    me.does("cd src/app; git init -q .; echo {} >package.json")
    return me


def reusing(me, named, workspace=None):
    """Jobs in a named sandbox, or else from templates."""
    if not named:
        return Series(me.client, workspace=workspace or me.app).warm_up()
    me.client.call("sandbox.open", name="dev", workspace=workspace or me.app)
    return Series(me.client, sandbox="dev")
