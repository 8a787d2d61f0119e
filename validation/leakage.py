"""Power and false alarms of the leakage checks: `python -m validation.leakage`. Needs R."""

import itertools

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

import rose_py
from validation.tables import load_r_table

# Data sets with one row for each person or item, by R package.
INDEPENDENT_TABLES = {
    "AER": "Affairs BankWages CASchools CPS1985 CPS1988 CreditCard DoctorVisits GSOEP9402 GSS7402 "
    "HMDA HealthInsurance HousePrices Journals MASchools Medicaid1986 NMES1988 PSID1976 PSID1982 "
    "Parade2005 PhDPublications RecreationDemand SmokeBan SwissLabor",
    "MASS": "Aids2 Melanoma VA birthwt cats crabs fgl quine survey",
    "Zelig": "free1 mexico turnout voteincome",
    "boot": "channing",
    "carData": "Arrests BEPS CES11 Chile Cowles Davis Mroz Ornstein Prestige SLID Salaries "
    "TitanicSurvival WVS Wells Womenlf",
    "kernlab": "income spam ticdata",
    "pROC": "aSAH",
    "rpart": "stagec",
    "survival": "flchain gbsg lung mgus2 myeloid nwtco pbc rotterdam transplant veteran",
}


def add_response(table: pd.DataFrame) -> pd.DataFrame:
    """Replace the most unbalanced binary column, or else the last numeric one, by `y`."""
    binary = [name for name in table if table[name].nunique() == 2]
    fractions = {name: table[name].value_counts(normalize=True).min() for name in binary}
    usable = {name: value for name, value in fractions.items() if value * len(table) >= 15}
    if usable:
        name = min(usable, key=usable.get)
        y = table[name] == table[name].value_counts().idxmin()
    else:
        name = table.select_dtypes("number").columns[-1]
        y = table[name] > table[name].quantile(0.8)
    return table.drop(columns=name).assign(y=y)


def is_stopped(formula: str, data: pd.DataFrame) -> bool:
    """Run the checks, with a learner that does no work."""
    try:
        rose_py.evaluate(formula, data, lambda _, new: np.arange(len(new)) + 2, repeats=1, seed=1)
    except ValueError as error:
        if "groups=False" not in str(error):
            raise
        return True
    return False


def tabulate_false_alarms() -> pd.DataFrame:
    rows = {}
    for package, names in INDEPENDENT_TABLES.items():
        for name in names.split():
            data = add_response(load_r_table(package, name))
            data = data.astype(dict.fromkeys(data.select_dtypes(["object", "string"]), "category"))
            first_columns = " + ".join(f"`{column}`" for column in data.columns[:-1][:3])
            formulas = {"all columns": "y ~ .", "three columns": f"y ~ {first_columns}"}
            rows[name] = {key: is_stopped(formula, data) for key, formula in formulas.items()}
    return pd.DataFrame(rows).T


def simulate_panel(group_count: int, group_size: int, noise: float, seed: int) -> pd.DataFrame:
    """Each id has one outcome, independent of its similar rows; 20% of the ids are positive."""
    random = np.random.default_rng([seed, group_count, group_size])
    ids = np.repeat(np.arange(group_count), group_size)
    y = random.permutation(group_count) < 0.2 * group_count
    x = random.normal(size=(group_count, 5))[ids] + random.normal(0, noise, (len(ids), 5))
    return pd.DataFrame(x).add_prefix("x").assign(y=y[ids], id=ids)


def tabulate_panels() -> pd.DataFrame:
    rows = []
    forest = RandomForestClassifier(20, min_samples_leaf=2, max_samples=0.7)
    designs = itertools.product([15, 30, 100, 500], [3, 10, 50, 400], [0.2, 1, 3], range(3))
    for group_count, group_size, noise, seed in designs:
        if group_count * group_size > 20_000 and (seed or noise != 1):
            continue
        data = simulate_panel(group_count, group_size, noise, seed)
        is_test = np.random.default_rng(seed).random(len(data)) < 0.3
        options = {"folds": [(~is_test, is_test)]} if len(data) > 2000 else {"repeats": 1}
        leaky = rose_py.evaluate("y ~ . - id", data, forest, groups=False, seed=1, **options)
        auc = leaky.table().loc["auc", "estimate"]
        if auc < 0.6:
            continue
        # With few ids, an AUC of 0.6 can also be chance, which grouped folds show too.
        grouped = rose_py.evaluate("y ~ .", data, forest, groups="id", folds=3, repeats=1, seed=1)
        inflation = auc - grouped.table().loc["auc", "estimate"]
        rows.append((group_count, group_size, noise, inflation, is_stopped("y ~ . - id", data)))
    return pd.DataFrame(rows, columns=["ids", "rows", "noise", "inflation", "stopped"])


if __name__ == "__main__":
    alarms = tabulate_false_alarms()
    print(f"Of {len(alarms)} independent tables, stopped:", alarms[alarms.any(axis=1)], sep="\n")
    inflated = tabulate_panels().query("inflation >= 0.1")
    print(f"Of {len(inflated)} panels with an AUC inflated by 0.1 or more, missed:")
    print(inflated[~inflated["stopped"]])
