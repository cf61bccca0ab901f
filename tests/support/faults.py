"""Plants a fault in gpulint itself."""

from gpulint.checking import outcome


def failing_on(name, action, monkeypatch):
    check_program = outcome.check_program

    def check(path, project, **hints):
        return action() if path.endswith(name) else check_program(path, project, **hints)

    monkeypatch.setattr(outcome, "check_program", check)
