"""Small stand-ins for GitHub's and GitLab's runners. They run the shell steps of the real files, and nothing else."""

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.support.cli import ROOT

PLACEHOLDER = "OWNER/catalogctl@" + "0" * 40


def load(path):
    return yaml.safe_load(Path(path).read_text())


def git(folder, *arguments):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false")
    return subprocess.check_output(["git", *author, *map(str, arguments)], cwd=folder, text=True).strip()


def bash(script, folder, env):
    """With the options that both runners give it. Only `env` reaches it."""
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, cwd=folder, env={k: str(v) for k, v in env.items()}, text=True, timeout=120, **pipes)


def expand(text, context):
    """An expression that `context` lacks is an error."""
    return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: str(context[found[1]]), str(text))


def holds(condition, context):
    return condition is None or context[condition.removesuffix(" != ''")] != ""


@dataclass
class Run:
    passed: list = field(default_factory=list)
    failed: list = field(default_factory=list)
    log: str = ""
    summary: str = ""


@dataclass
class Runner:
    repository: Path
    scratch: Path
    env: dict
    sigstore: object

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def checkout(self, folder, depth):
        git(folder, "clone", "-q", *([f"--depth={depth}"] if int(depth) else []), self.repository.as_uri(), ".")


class GitHub(Runner):
    def run(self, name, context=None, branch="main"):
        workflow, run, artifacts = load(self.repository / ".github/workflows" / name), Run(), self.folder()
        context = dict(context or {})
        identity = f"https://github.com/OWNER/REPOSITORY/.github/workflows/{name}@refs/heads/{branch}"
        for id, job in workflow["jobs"].items():
            needs = job.get("needs", [])
            if {*([needs] if isinstance(needs, str) else needs)} <= {*run.passed} and holds(job.get("if"), context):
                env = self.env | {"HOME": self.folder(), "RUNNER_TEMP": self.folder()}
                if job["permissions"].get("id-token") == "write":
                    env["SIGSTORE_ID_TOKEN"] = self.sigstore.token(
                        identity, "https://token.actions.githubusercontent.com"
                    )
                own = context | {"runner.temp": env["RUNNER_TEMP"]}
                if not self._steps(job["steps"], env, own, artifacts, run):
                    run.failed.append(id)
                    continue
                run.passed.append(id)
                context |= {f"needs.{id}.outputs.{k}": expand(v, own) for k, v in job.get("outputs", {}).items()}
        return run

    def _steps(self, steps, env, context, artifacts, run):
        work = self.folder()
        for step in steps:
            action, given = step.get("uses", "").partition("@")[0], step.get("with", {})
            if action == "actions/checkout":
                self.checkout(work, given.get("fetch-depth", 1))
            elif action == "actions/upload-artifact":
                shutil.copytree(expand(given["path"], context), artifacts / given["name"])
            elif action == "actions/download-artifact":
                shutil.copytree(artifacts / given["name"], expand(given["path"], context))
            elif action:
                assert action == "actions/setup-node" or step["uses"] == PLACEHOLDER
            else:
                files = {name: self.folder() / "file" for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
                for path in files.values():
                    path.touch()
                own = {name: expand(value, context) for name, value in step.get("env", {}).items()}
                done = bash(step["run"], work, env | files | own)
                run.log += done.stdout
                run.summary += files["GITHUB_STEP_SUMMARY"].read_text()
                if done.returncode:
                    return False
                for line in files["GITHUB_OUTPUT"].read_text().splitlines():
                    name, value = line.split("=", 1)
                    context[f"steps.{step['id']}.outputs.{name}"] = value
        return True


def gitlab_jobs(pipeline):
    def whole(job):
        return (whole(pipeline[job["extends"]]) if "extends" in job else {}) | job

    return {id: whole(job) for id, job in pipeline.items() if "script" in job}


class GitLab(Runner):
    def run(self, *ids, env=None, scoped=None):
        """`scoped` has the variables of each environment."""
        pipeline, run, self.artifacts = load(self.repository / ".gitlab-ci.yml"), Run(), self.folder()
        identity = "https://gitlab.com/GROUP/PROJECT//.gitlab-ci.yml@refs/heads/main"
        for id in ids:
            job, work = gitlab_jobs(pipeline)[id], self.folder()
            self.checkout(work, job.get("variables", {}).get("GIT_DEPTH", 20))
            shutil.copytree(self.artifacts, work, dirs_exist_ok=True)
            own = self.env | {"HOME": self.folder(), "TMPDIR": self.folder()} | (env or {})
            own |= (scoped or {}).get(str(job.get("environment")), {})
            for name, token in job.get("id_tokens", {}).items():
                own[name] = self.sigstore.token(identity, "https://gitlab.com", audience=token["aud"])
            credentials = pipeline["default"]["before_script"][-1]
            done = bash("\n".join([credentials, *job["script"]]), work, own)
            run.log += done.stdout
            (run.failed if done.returncode else run.passed).append(id)
            if done.returncode:
                break
            for path in job.get("artifacts", {}).get("paths", ()):
                (work / path).rename(self.artifacts / path)
        return run


def action_steps(inputs, folder, env):
    action = load(ROOT / "action.yml")
    context = {f"inputs.{name}": inputs.get(name, each["default"]) for name, each in action["inputs"].items()}
    for step in action["runs"]["steps"]:
        if holds(step.get("if"), context):
            done = bash(step["run"], folder, env | {k: expand(v, context) for k, v in step["env"].items()})
            assert done.returncode == 0, done.stdout


def program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
