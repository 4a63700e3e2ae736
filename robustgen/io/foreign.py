"""Estimators of other libraries in a model file. skops stores them, and this says which of their parts may load."""

import pydoc

# Each keeps its trees in its library's own format, which holds no code.
BOOSTERS = {
    f"{module}.{name}"
    for module, names in {
        "lightgbm.sklearn": ("LGBMClassifier", "LGBMRegressor"),
        "lightgbm.basic": ("Booster",),
        "catboost.core": ("CatBoostClassifier", "CatBoostRegressor"),
        "xgboost.sklearn": ("XGBClassifier", "XGBRegressor", "XGBRFClassifier"),
        "xgboost.core": ("Booster",),
    }.items()
    for name in names
}
CONTAINERS = {"numpy.dtype", "collections.OrderedDict", "collections.defaultdict"}


def is_estimator(value: object) -> bool:
    """Whether `value` follows scikit-learn's interface, which CatBoost does without inheriting it, or is a booster."""
    cls = type(value)
    return hasattr(cls, "get_params") or f"{cls.__module__}.{cls.__name__}" in BOOSTERS


def dumps(estimator: object) -> bytes:
    import skops.io  # It imports all of scikit-learn.

    return skops.io.dumps(estimator)


def loads(data: bytes, supplied: object = None) -> object:
    """Rebuild an estimator from the parts of scikit-learn, the boosters, and whatever `supplied` is made of."""
    import skops.io

    own = skops.io.get_untrusted_types(data=dumps(supplied)) if is_estimator(supplied) else []
    packages = {"sklearn", type(supplied).__module__.split(".")[0]} if own else {"sklearn"}
    named = skops.io.get_untrusted_types(data=data)
    if refused := [name for name in sorted({*named} - {*own} - BOOSTERS - CONTAINERS) if not _is_in(packages, name)]:
        raise ValueError(f"This model names {refused}. If you trust it, pass its estimator as classifier=.")
    return skops.io.loads(data, trusted=named)


def _is_in(packages: set[str], name: str) -> bool:
    """skops trusts scikit-learn's estimators but not the trees and other parts inside them. No function is let in."""
    found = pydoc.locate(name) if name.split(".")[0] in packages and ".externals." not in name else None
    # scikit-learn 1.6 compiles its losses under a module name without the package.
    return isinstance(found, type) and found.__module__.split(".")[0] in {*packages, "_loss"}
