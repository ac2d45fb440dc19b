import inspect

import pytest

import catalogctl


@pytest.mark.parametrize("name", catalogctl.__all__)
def test_each_public_name_can_be_imported_and_has_a_docstring(name):
    exported = getattr(catalogctl, name)
    assert exported.__name__ == name
    assert exported.__doc__


@pytest.mark.parametrize("name", ["Release", "Resolver"])
def test_each_public_method_documents_its_arguments(name):
    for method_name, method in inspect.getmembers(getattr(catalogctl, name), inspect.isfunction):
        if not method_name.startswith("_"):
            arguments = list(inspect.signature(method).parameters)[1:]
            assert method.__doc__, method_name
            assert [argument for argument in arguments if argument not in method.__doc__] == [], method_name
