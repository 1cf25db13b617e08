"""From a frame with categories and an exposure to a chosen model, its table and its plots.

How does the share of a bill that people pay change how often they see a doctor? The
data are 20,190 person-years of the RAND Corporation's Health Insurance Experiment, as in
Cameron and Trivedi's Microeconometrics (2005). They are in the public domain, and come
with statsmodels. This also needs pandas and matplotlib, and writes visits.png.
"""

from importlib.resources import files

import numpy as np
import pandas as pd
from matplotlib import pyplot
from sklearn.model_selection import GroupKFold, GroupShuffleSplit

import jaxlin as jl

raw = pd.read_csv(files("statsmodels.datasets.randhie") / "src" / "randhie.csv")
health = raw.hlthg + 2 * raw.hlthf + 3 * raw.hlthp
X = pd.DataFrame(
    {
        # A declared category gets one coefficient for each level.
        "percent_paid": raw.coins.astype("category"),
        "site": raw.site.astype("category"),
        "study_year": raw.year.astype("category"),
        "age": pd.cut(
            raw.xage, [0, 3, 6, 18, 35, 50, 65], right=False
        ).cat.rename_categories(lambda band: f"{band.left}-{band.right - 1}"),
        "health": pd.Categorical.from_codes(
            health, ["excellent", "good", "fair", "poor"]
        ),
        "female": raw.female,
        "limited": raw.physlm,
        "diseases": raw.disea,
        "log_income": raw.linc,
        "family_size": raw.num,
        "had_physical": raw.tookphys,
        "log_years": np.log(raw.time),  # the exposure
    }
)
y, person = raw.mdvis.rename("visits"), raw.zper

# P-values do not allow for a choice of columns, so half the people choose them and the
# other half test them. One person's years stay together, in the folds too.
halves = GroupShuffleSplit(1, test_size=0.5, random_state=0).split(X, groups=person)
(X1, y1, person1), (X2, y2, person2) = (
    (X.iloc[rows], y.iloc[rows], person.iloc[rows]) for rows in next(halves)
)

lasso = jl.PoissonRegressor(l1_ratio=1, standardize=True, offset_column="log_years")
search = jl.SweepCV(lasso, n_alphas=30, cv=GroupKFold(5), rule="one_se")
search.fit(X1, y1, groups=person1)
chosen = search.best_estimator_
used = {
    name.split("[")[0] for name in np.compress(chosen.coef_ != 0, chosen.coef_names_)
}
kept = [name for name in X if name in used]
print("A lasso, with the strongest penalty within one standard error of the best")
print(f"  alpha: {chosen.alpha:.3f}")
print(f"  columns offered: {X.shape[1] - 1}")
print(f"  columns kept: {len(kept)}")
print(f"  D² on the other half: {search.score(X2, y2):.3f}")

few = X2[[*kept, "log_years"]]
model = jl.PoissonRegressor(alpha=0, offset_column="log_years").fit(few, y2)
result = jl.summary(model, few, y2, errors="cluster", groups=person2)
print("", result.exp(), "", result.wald_test_terms(), "", sep="\n")
classical = jl.summary(model, few, y2)
ratio = np.median(result.std_error / classical.std_error)
print("Visits vary more than Poisson counts do, and each person's are alike")
print(f"  clustered errors over classical ones: {ratio:.1f}")

print(
    "\nOne person's visits in a year, by the share that they pay: 0, 25, 50, 95, 100%"
)
shares = X.percent_paid.cat.categories
cases = few.iloc[[0] * len(shares)].assign(
    percent_paid=pd.Categorical(shares), log_years=0
)
print(result.get_prediction(cases))

print("\nThe lasso as scikit-learn's own classes, to serve without JAX")
served = search.to_sklearn()
print(f"  largest difference: {abs(served.predict(X2) - search.predict(X2)).max():.0e}")

layout = [["scores", "ratios"], ["overall", "ratios"], ["age", "ratios"]]
figure, axes = pyplot.subplot_mosaic(layout, figsize=(10, 9), layout="constrained")
jl.plot.scores(search, ax=axes["scores"])
jl.plot.estimates(result.exp(), ax=axes["ratios"])
jl.plot.actual_vs_expected(model, X1[few.columns], y1, ax=axes["overall"])
jl.plot.actual_vs_expected(model, X1[few.columns], y1, feature="age", ax=axes["age"])
figure.savefig("visits.png", dpi=80)
