"""The two engines against stock ones, and against their limits."""

import pytest
from jinja2 import Environment

from catalogctl.model.definitions import Message, Prompt
from catalogctl.model.errors import InvalidInput
from catalogctl.templates.renderer import Renderer
from tests.prompts.support import read, render

DATA = {"s": "a <b>", "n": 0, "l": [{"k": "x", "v": 2}, {"k": "y", "v": 1}], "m": {"a": 1, "b": 2}, "e": []}
PARTIALS = {"p": "one {{s}}\ntwo\n", "frame": "[{{> @partial-block}}]"}


def rendered(syntax, text, values=DATA, partials=PARTIALS):
    prompt = Prompt((Message("user", text),), {name: {} for name in values}, syntax, partials=partials)
    return Renderer(prompt).render(values)[0]["content"]


@pytest.mark.parametrize(
    "text",
    [
        "{{s}} {{{s}}} {{m.a}} {{m/b}} {{l.[0].k}} {{this.n}} {{lookup m 'a'}} \\{{s}}",
        "{{#each l}}{{@index}}{{k}}{{../s}}{{@root.n}}{{#if @last}}.{{else}},{{/if}}{{/each}}",
        "{{#each m as |v k|}}{{k}}={{v}}{{@key}}{{/each}}{{#each e}}x{{else}}none{{/each}}",
        "a\n  {{#if n}}\n  b\n  {{else if s}}\n  c\n  {{else}}\n d\n  {{/if}}\n{{! gone }}\ne",
        "a {{~s~}} \n b {{!-- }} --}} {{#unless e}}u{{/unless}} {{#with m}}{{a}}{{/with}}",
        "a\n  {{> p}}\nb {{> p s='z'}} {{#> frame}}{{s}}{{/frame}} {{#> absent}}x{{/absent}}",
        '{{#*inline "row"}}({{k}}){{/inline}}{{#each l}}{{> row}}{{/each}}',
    ],
)
def test_handlebars_agrees_with_the_stock_engine(text):
    from dotpromptz_handlebars import EscapeFunction, Handlebars

    stock = Handlebars(escape_fn=EscapeFunction.NO_ESCAPE)
    for name, partial in PARTIALS.items():
        stock.register_partial(name, partial)
    assert rendered("handlebars", text) == stock.compile(text)(DATA)


@pytest.mark.parametrize(
    "text",
    [
        "{% for x in l if x.v %}{{ loop.index }}/{{ loop.length }}{{ loop.cycle('a', 'b') }}{{ x['k'] }}{% endfor %}",
        "{% for k, v in m.items() %}{{ k ~ v }}{% endfor %}{{ m|dictsort }}{{ m.get('z', 3) }}{{ s[1:] }}{{ s[0] }}",
        "{{ l|map(attribute='k')|join(', ') }}{{ l|selectattr('v', 'gt', 1)|list }}{{ l|sum(attribute='v') }}",
        "{% for g in l|groupby('k') %}{{ g.grouper }}{{ g.list|length }}{% endfor %}{{ l|sort(attribute='v')|first }}",
        "{% set ns = namespace(t=0) %}{% for x in l %}{% set ns.t = ns.t + x.v %}{% endfor %}{{ ns.t ** 2 % 5 }}",
        "{% macro f(x) %}<{{ x }}{{ caller() }}>{% endmacro %}{% call f(1) %}{{ s|upper }}{% endcall %}",
        "{{ '%5.1f' % 2 }}{{ '{:>4}'.format(n) }}{{ '%s'|format(s) }}{{ s.split()|length }}{{ m|tojson(indent=2) }}",
        "{% set t %} {{ s }} {% endset %}{{ t|trim|replace('a', 'b')|indent(2, true) }}{{ 'a' in s }}{{ m.z|d('-') }}",
        "{% raw %}{{ x }}{% endraw %}{% filter title %}a b{% endfilter %}",
        "{% block b %}{{ 1 if n < 1 < 2 }}{% endblock %}",
        "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}",
    ],
)
def test_jinja_agrees_with_the_stock_engine(text):
    assert rendered("jinja", text) == Environment().from_string(text).render(DATA)


def test_handlebars_compares():
    assert rendered("handlebars", "{{#if (and s (eq n 0))}}y{{/if}}{{#if (gt (len l) 5)}}y{{else}}n{{/if}}") == "yn"


def test_mustache_looks_outwards_for_a_name():
    text = "---\ntemplate: {format: mustache}\n---\n{{#l}}{{k}}{{n}}{{/l}}{{^e}}none{{/e}}"
    assert render("a.prompty", text, DATA) == [("system", "x0y0none")]


def growing(step, start="'ab'"):
    return f"{{% set s = {start} %}}" + f"{{% set s = {step} %}}" * 60 + "{{ s }}"


PAST_A_LIMIT = {
    "long range": "{% for i in range(10**12) %}{% endfor %}x",
    "nested loops": "{% set r = range(9999) %}{% for i in r %}{% for j in r if false %}{% endfor %}{% endfor %}",
    "recursion": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "recursive loop": "{% for i in [1] recursive %}{{ loop([1, 2]) }}{% endfor %}",
    "branching": "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(40) }}",
    "self-include": "{% include 'a.jinja' %}",
    "concat": growing("s ~ s"),
    "plus": growing("s + s"),
    "shared lists": growing("[s, s]"),
    "replace": growing("s|replace('a', s ~ 'a')"),
    "replace method": growing("s.replace('', s)"),
    "join": growing("s|join(s ~ s)"),
    "join method": growing("s.join(s)"),
    "json": growing("s|tojson"),
    "squares": growing("s * s", "9"),
    "block set": "{% set s = 'ab' %}" + "{% set s %}{{ s }}{{ s }}{% endset %}" * 60,
    "spread": "{% macro f() %}{{ varargs|length }}{% endmacro %}{{ f(*('字' * 4000000)) }}",
    "shared key": "{% macro f(n) %}{{ f(n - 1, varargs, varargs) if n else {varargs: 1} }}{% endmacro %}{{ f(40) }}",
    "long number": "{{ ('f' * 3000000)|int(base=16) // ('f' * 1500000)|int(base=16) }}",
    "long path": "{{ ('a' * 99999)|sort(attribute='0.' * 999999 ~ '0') }}",
    "times": "{{ 'a' * 10**10 }}",
    "power": "{{ 9 ** (9 ** 9) }}",
    "width": "{{ '%9999999999d' % 1 }}",
    "format": "{{ '{:x>9999999999}'.format(1) }}",
    "centre": "{{ 'a'|center(9999999999) }}",
    "slices": "{{ [1]|slice(9999999999)|list }}",
    "rounding": "{{ 5|round(-999999999) }}",
    "long expression": "{{ " + "1+" * 30_000 + "1 }}",
    "deep expression": "{{ " + "(" * 2000 + "1" + ")" * 2000 + " }}",
    "long chain": "{{ a" + ".b" * 2000 + " }}",
    "long line": "a" * 2**20,
    "many tags": "{{ a }}" * 50_000,
}
HANDLEBARS_PAST_A_LIMIT = {
    "partials": "".join(f'{{{{#*inline "p{i}"}}}}{{{{>p{i + 1}}}}}{{{{>p{i + 1}}}}}{{{{/inline}}}}' for i in range(40))
    + '{{#*inline "p40"}}x{{/inline}}{{>p0}}',
    "recursion": '{{#*inline "p"}}{{#if true}}{{>p}}{{/if}}{{/inline}}{{>p}}',
    "deep blocks": "{{#if a}}" * 1000,
    "long expression": "{{a " + "(b " * 20_000 + "}}",
    "long line": "a" * 2**20,
}


@pytest.mark.parametrize(
    ("name", "case"),
    [*(("a.jinja", case) for case in PAST_A_LIMIT), *(("a.prompt", case) for case in HANDLEBARS_PAST_A_LIMIT)],
)
def test_reading_refuses_a_template_past_a_limit(name, case):
    source = read(name, (PAST_A_LIMIT if name == "a.jinja" else HANDLEBARS_PAST_A_LIMIT)[case])
    assert source.value is None
    assert "past the limit of" in source.problems[0].error.message


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        ("jinja", "{% for a in l %}{% for b in l %}{% for c in l %}{% endfor %}{% endfor %}{% endfor %}"),
        ("handlebars", "{{#each l}}{{#each @root.l}}{{#each @root.l}}{{/each}}{{/each}}{{/each}}"),
    ],
)
def test_rendering_stops_at_a_limit(syntax, text):
    with pytest.raises(InvalidInput, match="past the limit"):
        rendered(syntax, text, {"l": list(range(1000))})


@pytest.mark.parametrize(
    "text",
    [
        "{{ s.__class__.__name__ }}",
        "{{ cycler.__init__.__globals__ }}",
        "{{ range }}",
        "{{ l.clear() }}",
        "{{ l|random }}",
    ],
)
def test_the_sandbox_gives_only_data(text):
    with pytest.raises(InvalidInput):
        rendered("jinja", text)


def test_includes_are_stored_with_the_prompt():
    beside = {"_base.jinja": "A {% block b %}{% endblock %}\n", "_row.jinja": "{{ x }}{{ mark }}\n"}
    text = (
        "{% extends '_base.jinja' %}{% block b %}{% for x in l %}{% include '_row.jinja' %}{% endfor %}{% endblock %}"
    )
    assert render("sub/a.jinja", text, {"l": [1, 2], "mark": "!"}, beside=beside) == [("system", "A 1!2!")]
    assert read("a.jinja", text, beside).digest != read("a.jinja", text, beside | {"_row.jinja": "x"}).digest
    error = read("a.jinja", text, beside | {"_row.jinja": "\n{{ x"}).problems[0].error
    assert error.place == "prompts/_row.jinja:2"
