"""The result of a fit. Its methods only label what `inference` computes, and hand it to the renderers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from typing import Any, Literal, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from clogit.arguments import Seed, check_alpha
from clogit.arrays import Floats
from clogit.display import Summarised
from clogit.errors import DataError
from clogit.formula.state import design_to_state
from clogit.inference.attributable import attributable_fraction
from clogit.inference.bootstrap import bootstrap
from clogit.inference.combinations import IntervalMethod, TestMethod
from clogit.inference.contrasts import differences, excess_risk, exposure_weights
from clogit.inference.curves import curve_table, exposure_and_reference
from clogit.inference.diagnostics import concordance, influence
from clogit.inference.effects import Where
from clogit.inference.estimates import estimate_sample
from clogit.inference.fitted import FittedModel
from clogit.inference.hypotheses import read_hypotheses
from clogit.inference.model import Model
from clogit.inference.semi_elasticities import semi_elasticities
from clogit.inference.simulation import simulate
from clogit.inference.trends import nonlinearity_test, trend_test
from clogit.inference.variance import Test
from clogit.io.file_options import FileOptions
from clogit.io.fit_file import check_fit_path, write_fit
from clogit.io.frames import Data
from clogit.io.paths import PathLike
from clogit.report.diagnostics import Bootstrap, Influence
from clogit.report.labels import LabelTexts
from clogit.report.plots.methods import FitPlots
from clogit.report.ratios import RatioTable, ratio_table
from clogit.report.report import MOST_REFITS, write_report
from clogit.report.settling import settle
from clogit.report.summary import Summary, SummaryOptions, summarise
from clogit.report.tables import page_format
from clogit.sample.new_data import NewData, new_rows
from clogit.sample.options import RowValues
from clogit.sample.sample import Sample


class FitResult(FittedModel, Summarised):
    """What `clogit.fit` returns.

    `save` stores it. It also pickles, for passing between processes of one version. Both leave out the study's rows,
    and what needs those then says so.

    Attributes:
        design (Design): The formula, and its columns and terms.
        converged (bool): Always true: a fit that does not converge raises `ConvergenceError`.

    Examples:
        >>> fit = clogit.fit("case ~ spontaneous + induced + strata(stratum)", "examples/data/infert.csv")
    """

    def summary(
        self,
        alpha: float = 0.05,
        method: IntervalMethod = None,
        *,
        terms: str | Sequence[str] | None = None,
        ratios: bool = True,
        at: Mapping[str, Any] | None = None,
        reference: Mapping[str, Any] | None = None,
        per: Mapping[str, Any] | None = None,
    ) -> Summary:
        """The account of the data, the estimates, tests and notes.

        Args:
            alpha: One minus the confidence level.
            method: As in `conf_int`.
            terms: The variables, terms or coefficients to show, in order. A note names the others, which stay in the
                model. By default all are shown.
            ratios: False leaves out the odds or rate ratios, and gives the coefficients' own intervals.
            at: As in `odds_ratios`.
            reference: Likewise.
            per: Likewise.

        Returns:
            Text when printed, and HTML in a notebook.

        Examples:
            >>> fit.summary().facts["Analysed"]
            '83 cases and 165 controls in informative strata'
            >>> fit.summary(terms="induced", ratios=False).coefficients.rows
            (('induced', '1.4090', '0.3607', '3.91', '9.4e-05', '0.7020 to 2.1160'),)
        """
        return summarise(self, SummaryOptions(alpha, method, terms, ratios, None, Where(at, reference, per)))

    def to_dict(self, alpha: float = 0.05, method: IntervalMethod = None) -> dict[str, Any]:
        """The fit as plain values.

        Args:
            alpha: One minus the confidence level.
            method: As in `conf_int`.

        Returns:
            The rows of `tidy` as terms, then loglik, sample and notes. For counts, also family, dispersion and qaic.
            With random terms, also the rows of `random.tidy` as random, then lognormal, groups, reml and integration.

        Examples:
            >>> fit.to_dict()["sample"]["cases"]
            83
        """
        terms = self.tidy(alpha, method).to_dict("records")
        values = {"terms": terms, "loglik": self.llf, "sample": asdict(self.account), "notes": self.notes}
        return values | self.model.more_values(alpha)

    def odds_ratios(
        self,
        alpha: float = 0.05,
        method: IntervalMethod = None,
        *,
        labels: LabelTexts | None = None,
        at: Mapping[str, Any] | None = None,
        reference: Mapping[str, Any] | None = None,
        per: Mapping[str, Any] | None = None,
    ) -> RatioTable:
        """A table for a paper, with reference levels as rows and each level's cases and controls.

        A spline, polynomial or distributed lag term is shown at some of its variable's values, against the median.

        Args:
            alpha: One minus the confidence level.
            method: As in `conf_int`.
            labels: The words to show for variables and terms, such as `{"bmi": "Body mass index"}`. For a factor's
                levels give a dict, `{"sex": {"F": "Female"}}`, or a pair of the label and that dict.
            at: The values at which to show a variable, such as `{"temp": [-15, 30, "p99"]}`. "p99" is a percentile.
            reference: The values to compare with, such as `{"temp": 20}`, `{"temp": "minimum"}` or a factor's level.
                The effects that interact with such a variable are taken at that value.
            per: The step for a variable that enters as a straight line, such as `{"o3": 10}` or `{"o3": "IQR"}`.

        Returns:
            A frame with a row for each effect and reference level, which can be saved as a finished table.

        Examples:
            >>> fit.odds_ratios()["odds_ratio"].round(2).tolist()
            [7.29, 4.09]

        References:
            Breslow and Day (1980). Statistical Methods in Cancer Research, volume I, chapter 7. IARC.
        """
        self.estimates.options.require("odds_ratios")
        return ratio_table(self.model, alpha, method, labels, Where(at, reference, per))

    def rate_ratios(
        self,
        alpha: float = 0.05,
        method: IntervalMethod = None,
        *,
        labels: LabelTexts | None = None,
        at: Mapping[str, Any] | None = None,
        reference: Mapping[str, Any] | None = None,
        per: Mapping[str, Any] | None = None,
    ) -> RatioTable:
        """For counts, what `odds_ratios` is for the other families. It has the events at each level.

        Args:
            alpha: One minus the confidence level.
            method: As in `conf_int`.
            labels: As in `odds_ratios`.
            at: Likewise.
            reference: Likewise.
            per: Likewise.

        Returns:
            A frame with a row for each effect and reference level, which can be saved as a finished table.

        Examples:
            >>> days = {"deaths": [2, 6, 1, 3], "hot": [0, 1, 0, 1], "month": [1, 1, 2, 2]}
            >>> counts = clogit.fit("deaths ~ hot + strata(month)", days, family="poisson", cluster=False)
            >>> counts.rate_ratios()["rate_ratio"].round(6).tolist()
            [3.0]
        """
        self.estimates.options.require("rate_ratios")
        return ratio_table(self.model, alpha, method, labels, Where(at, reference, per))

    @property
    def plot(self) -> FitPlots:
        """Plots, each returning Matplotlib axes: see `FitPlots`."""
        plots: FitPlots = (self.model.plots_type or FitPlots)(self)
        return plots

    def report(
        self,
        path: PathLike,
        alpha: float = 0.05,
        method: IntervalMethod = None,
        *,
        labels: LabelTexts | None = None,
        at: Mapping[str, Any] | None = None,
        reference: Mapping[str, Any] | None = None,
        per: Mapping[str, Any] | None = None,
    ) -> None:
        """Write one self-contained HTML page: the sample, ratios, term tests, plots and a methods paragraph.

        Args:
            path: The file to write. A failure leaves an existing one as it was.
            alpha: One minus the confidence level.
            method: As in `conf_int`.
            labels: What to call variables or terms, as in `odds_ratios`.
            at: As in `odds_ratios`.
            reference: Likewise.
            per: Likewise.

        Examples:
            >>> fit.report("infertility.html", labels={"induced": "Induced abortions"})
        """
        self.estimates.options.require("report")
        page_format(path)
        write_report(
            self, self.plot, path, SummaryOptions(alpha, method, labels=labels, where=Where(at, reference, per))
        )

    def save(self, path: PathLike) -> None:
        """Write the fit as JSON, for `clogit.load`. The file holds no rows, and every later release opens it.

        Args:
            path: The file to write, whose name ends in .json. A failure leaves an existing one as it was.

        Examples:
            >>> fit.save("infertility.json")
        """
        check_fit_path(path)
        settle(self)
        if self.model.solution is not None and len(self.design.terms) <= MOST_REFITS:
            with suppress(DataError):  # a pickle goes without these refits, as it is made for speed
                self.term_tests()
        write_fit({"design": design_to_state(self.design), "model": self.model.to_state()}, path)

    def contrast(self, combination: Any, alpha: float = 0.05, method: IntervalMethod = None) -> pd.DataFrame:
        """Linear combinations of the coefficients.

        Args:
            combination: Text such as "lag0 + lag1" or "a = 2*b", a mapping of term to weight, a vector of weights, or a
                list of any of these. The name of a factor or spline alone gives a row for each of its columns.
            alpha: One minus the confidence level.
            method: As in `conf_int`.

        Returns:
            A row for each, with the columns of `tidy` from estimate to conf_high, then odds_ratio, or_low and or_high.
            For counts those are rate_ratio, rr_low and rr_high.

        Examples:
            >>> fit.contrast("spontaneous - induced")["estimate"].round(3).tolist()
            [0.577]

        References:
            Cox and Hinkley (1974). Theoretical Statistics, chapter 9. Chapman and Hall.
        """
        labels, weights, values = read_hypotheses(combination, self.design)
        return self._noted(
            pd.DataFrame(self.inference.table(self.inference.combine(weights), alpha, method, -values), labels), method
        )

    def joint_test(self, combinations: Any, method: TestMethod = None) -> Test:
        """The test that several combinations are all 0.

        Args:
            combinations: Written as for `contrast`.
            method: "wald", which is the default, or "lr" for the likelihood ratio. An unconditional fit has no default.
                Where many coefficients bias the estimates, the default p-value allows for that.

        Returns:
            Its `statistic`, `df` and `p_value`. An `FTest` where the variance is estimated.

        Examples:
            >>> round(fit.joint_test(["spontaneous", "induced"]).statistic, 2)
            31.84

        References:
            Cox and Hinkley (1974). Theoretical Statistics, chapter 9. Chapman and Hall.

            Tipton and Pustejovsky (2015). Small-sample adjustments for tests of moderators and model fit using robust
            variance estimation in meta-regression. Journal of Educational and Behavioral Statistics 40, 604.
        """
        wanted = read_hypotheses(combinations, self.design)
        wanted = wanted._replace(weights=self.inference.identified(wanted.weights)).independent()
        return self.inference.test(wanted.weights, wanted.values, method, default="wald")

    def compare(
        self, profiles: Any, reference: Any, alpha: float = 0.05, method: IntervalMethod = None
    ) -> pd.DataFrame:
        """The ratio of each covariate profile against a reference, through the formula's splines and interactions.

        Args:
            profiles: A frame, or a dict of values or lists, by variable. What it leaves out is as in the reference.
                After `fit_arrays`, rows of `X` will also do.
            reference: A dict, Series or one-row frame. A variable may be left out of both, and is then held equal,
                unless it interacts with one that differs.
            alpha: One minus the confidence level.
            method: As in `conf_int`.

        Returns:
            A row for each profile, with the columns of `contrast`. The offset is not included.

        Examples:
            >>> fit.compare({"induced": [1, 2]}, {"induced": 0})["odds_ratio"].round(2).tolist()
            [4.09, 16.74]

        References:
            Breslow and Day (1980). Statistical Methods in Cancer Research, volume I, chapter 7. IARC.
        """
        labels, weights = differences(self.design, profiles, reference)
        return self._noted(
            pd.DataFrame(self.inference.table(self.inference.combine(weights), alpha, method), labels), method
        )

    def curve(
        self,
        variable: str,
        at: Any = None,
        reference: Any = None,
        *,
        lag: int | Iterable[int] | None = None,
        over: tuple[int, int] | None = None,
        alpha: float = 0.05,
        method: IntervalMethod = None,
        seed: Seed = 0,
    ) -> pd.DataFrame:
        """The ratio along a variable against a reference value, through all the terms that use it or its lags.

        Args:
            variable: A data column, such as "temp" for `ns(temp, df=4)` or for a `crossbasis` of it.
            at: Its values, or percentiles such as "p99". By default, a grid over those observed.
            reference: The value whose ratio is 1: by default the median, or a factor's reference level. "minimum" is
                the lowest point of the cumulative curve between the 1st and 99th percentiles. If the variable
                interacts with others, give a dict that holds their values too.
            lag: Change the variable at this lag alone, or at each of a list in turn. By default it changes at all
                lags together, which gives the cumulative curve.
            over: A first and a last lag, for the curve that is cumulative over those lags only.
            alpha: One minus the confidence level.
            method: As in `conf_int`.
            seed: Decides the draws of the coefficients from which the minimum gets its interval.

        Returns:
            A row for each value and lag: value, lag if it was given, the columns of `contrast`, and reference. With
            "minimum", reference_low and reference_high are its interval. The other limits take it as fixed.

        Examples:
            >>> fit.curve("induced", at=[1, 2], reference=0)["odds_ratio"].round(2).tolist()
            [4.09, 16.74]

        References:
            Gasparrini, Armstrong and Kenward (2010). Distributed lag non-linear models. Statistics in Medicine 29,
            2224.

            Tobias, Armstrong and Gasparrini (2017). Investigating uncertainty in the minimum mortality temperature.
            Epidemiology 28, 72.
        """
        exposure, reference = exposure_and_reference(self.model, variable, reference)
        return self._noted(curve_table(exposure, reference, at, lag, alpha, method, seed, over), method)

    @overload
    def attributable_fraction(
        self,
        variable: str,
        reference: Any = None,
        *,
        range: Sequence[Any] | None = None,
        by: None = None,
        alpha: float = 0.05,
    ) -> pd.Series: ...

    @overload
    def attributable_fraction(
        self,
        variable: str,
        reference: Any = None,
        *,
        range: Sequence[Any] | None = None,
        by: str | ArrayLike,
        alpha: float = 0.05,
    ) -> pd.DataFrame: ...

    def attributable_fraction(
        self,
        variable: str,
        reference: Any = None,
        *,
        range: Sequence[Any] | None = None,
        by: str | ArrayLike | None = None,
        alpha: float = 0.05,
    ) -> pd.Series | pd.DataFrame:
        """The share of the cases or events that would not have occurred with the exposure at the reference.

        It reads the ratios as causal, and odds ratios as risk ratios. The interval is the delta method's for
        log(1 - fraction), and allows for chance in both the coefficients and the cases' exposures. From an estimated
        minimum, it takes in the intervals from all the values that the minimum could have.

        Args:
            variable: A data column. Its lags change with it.
            reference: A value, or "minimum" as in `curve`. It may be left out for a factor, or a variable of 0 and 1.
            range: Count only exposures from one value to another, both included. Either may be None for no limit, or
                "minimum": `("minimum", None)` is heat. For a factor, list the levels to count.
            by: The name of any column of the fit's data, or a label for each row, for the cases of each group apart.
                The groups share the fit's coefficients.
            alpha: One minus the confidence level.

        Returns:
            The fraction as estimate, conf_low and conf_high. Then number, number_low and number_high, which are those
            times the cases, and NaN under `survey=`. With `by`, a table with a row for each group that has a case.

        Examples:
            >>> fit.attributable_fraction("induced", reference=0).round(2)["estimate"].item()
            0.36

        References:
            Bruzzi, Green, Byar, Brinton and Schairer (1985). Estimating the population attributable risk for multiple
            risk factors using case-control data. American Journal of Epidemiology 122, 904.

            Gasparrini and Leone (2014). Attributable risk from distributed lag models. BMC Medical Research
            Methodology 14, 55.
        """
        table = attributable_fraction(self.model, variable, reference, range, by, alpha)
        return table.iloc[0].rename(f"Attributable to {variable}") if by is None else table

    def semi_elasticities(self, alpha: float = 0.05, method: IntervalMethod = None) -> pd.DataFrame:
        """In a panel, the mean over all rows of d log P(y = 1) / dx, or for counts of d log E(y) / dx.

        For a plain term that is its coefficient times 1 - mean(y), where strata that do not inform count too. The slope
        goes through interactions, and through all the terms that share a variable. The standard error allows for chance
        in both the coefficients and the mean. Case-control samples and choice sets are refused.

        Args:
            alpha: One minus the confidence level.
            method: As in `conf_int`.

        Returns:
            estimate, std_error, conf_low and conf_high. There is a row for each covariate or level, named as in
            `params`, and one for each variable that is in a spline or in several covariates.

        Warns:
            StudyWarning: A row is NaN, as its slope is not identified or does not exist. Or every stratum has both
                outcomes, as if the rows had been chosen by them.

        Examples:
            >>> panel = clogit.fit("union ~ married + lwage + strata(nr)", "examples/data/wagepan_union.csv")
            >>> (panel.semi_elasticities()["estimate"] / panel.params).round(3).tolist()
            [0.756, 0.756]

        References:
            Kitazawa (2012). Hyperbolic transformation and average elasticity in the framework of the fixed effects
            logit model. Theoretical Economics Letters 2(2).
        """
        return semi_elasticities(self.model, alpha, method)

    def trend_test(
        self,
        variable: str,
        method: TestMethod = None,
        *,
        scores: Sequence[float] | Mapping[Any, float] | pd.Series | None = None,
    ) -> Test:
        """The test for trend across a factor's levels: of one slope in their scores, refitted in the factor's place.

        Args:
            variable: The factor's variable or term.
            method: "lr", the default where there is a likelihood, or "wald".
            scores: A number for each level: in order, or by level in a dict or Series. By default the medians of
                `quantiles()` or `cut()`, the levels themselves if they are numbers, and 1, 2, 3 for an ordered
                categorical or a factor with `levels=`.

        Returns:
            Its `statistic`, `df` and `p_value`. An `FTest` where the variance is estimated.

        Examples:
            >>> by_level = clogit.fit("case ~ C(spontaneous) + induced + strata(stratum)", "examples/data/infert.csv")
            >>> round(by_level.trend_test("spontaneous").statistic, 2)
            53.03

        References:
            Breslow and Day (1980). Statistical Methods in Cancer Research, volume I, chapters 4 and 7. IARC.
        """
        return trend_test(self.model, variable, method, scores)

    def nonlinearity_test(self, variable: str, method: TestMethod = None) -> Test:
        """The test of a curve against a straight line, at every lag if it has lags.

        Args:
            variable: A data column. For a spline of a transform, as in `rcs(log(x), 4)`, the line is in the transform.
            method: "lr", the default where there is a likelihood, or "wald", which needs no rows.

        Returns:
            Its `statistic`, `df` and `p_value`. An `FTest` where the variance is estimated.

        Examples:
            >>> curved = clogit.fit("case ~ poly(induced, 2) + strata(stratum)", "examples/data/infert.csv")
            >>> curved.nonlinearity_test("induced").df
            1

        References:
            Harrell (2015). Regression Modeling Strategies, second edition, section 2.4. Springer.
        """
        return nonlinearity_test(self.model, variable, method)

    def reri(self, first: str, second: str, alpha: float = 0.05) -> pd.Series:
        """The relative excess risk due to interaction, OR(both) - OR(first) - OR(second) + 1.

        The standard error is the delta method's. The interval is MOVER, and the p-value is the alpha at which it
        reaches 0.

        Args:
            first: An exposure's term. A numeric one goes from 0 to 1.
            second: Another, whose product with the first is also in the model.
            alpha: One minus the confidence level.

        Returns:
            estimate, std_error, p_value, conf_low and conf_high.

        Examples:
            >>> both = clogit.fit("case ~ spontaneous * induced + strata(stratum)", "examples/data/infert.csv")
            >>> both.reri("spontaneous", "induced").round(1)["estimate"].item()
            21.0

        References:
            Zou (2008). On the estimation of additive interaction by use of the four-by-two table and beyond. American
            Journal of Epidemiology 168, 212.
        """
        effects = self.inference.combine(exposure_weights(self.design, first, second))
        if not np.isfinite(effects.estimates).all():
            raise DataError(
                f'The {self.words.ratio}s of {first} and {second} are not all finite. Refit with method="firth".'
            )
        check_alpha(alpha)
        values = np.array(excess_risk(effects, self.estimates.variance.of(effects.weights), alpha))
        values[2:] = np.nan if self.inference.is_withheld(None) else values[2:]
        return pd.Series(values, ["estimate", "std_error", "p_value", "conf_low", "conf_high"], name="RERI")

    def bootstrap(self, replicates: int = 1000, seed: int = 0) -> Bootstrap:
        """Refit to resampled strata, or clusters or PSUs if the fit has them.

        Args:
            replicates: The number of refits.
            seed: Decides the draws, which do not depend on `threads`.

        Returns:
            The draws, with their standard errors and percentile intervals.

        Examples:
            >>> fit.bootstrap(200).bse.index.tolist()
            ['spontaneous', 'induced']

        References:
            Efron and Tibshirani (1993). An Introduction to the Bootstrap, chapter 13. Chapman and Hall.

            Rao and Wu (1988). Resampling inference with complex survey data. Journal of the American Statistical
            Association 83, 231.
        """
        return Bootstrap(*bootstrap(self.model, replicates, seed), self.inference.is_withheld(None))

    def predict(
        self,
        new_data: Data | ArrayLike | None = None,
        *,
        kind: Literal["probability", "linear"] = "probability",
        cases: RowValues | None = None,
        counts: RowValues | None = None,
        strata: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        file_options: FileOptions | None = None,
    ) -> pd.Series:
        """Each row's chance of being a case, given the number of cases in its stratum. It is not an absolute risk.

        For counts it is the row's expected events, given the stratum's total. In an unconditional fit, strata that were
        fitted keep their intercepts. For rankings it is the chance of coming first. An ordered fit has only "linear".
        With random terms it is averaged over the group's posterior, or over the population for a group that is new.

        Args:
            new_data: Other strata, in any form that `fit` takes, or `X` after `fit_arrays`. By default the fitted rows.
            kind: "linear" gives x'beta + offset instead.
            cases: The cases or events in each new stratum: a number, a column or an array. By default 1 if every fitted
                stratum had one, and otherwise they are counted from the outcome column.
            counts: As in `fit`, for the new rows. By default the fit's column of counts.
            strata: After `fit_arrays`, the new rows' labels.
            offset: After `fit_arrays` with an offset, the new rows' offsets.
            file_options: As in `fit`.

        Returns:
            A value for each of the input's rows, and NaN for a row that is left out.

        Examples:
            >>> fit.predict({"spontaneous": [1, 0], "induced": [0, 0], "stratum": [1, 1]}).round(3).tolist()
            [0.879, 0.121]

        References:
            Breslow and Day (1980). Statistical Methods in Cancer Research, volume I, chapter 7. IARC.
        """
        if kind not in ("probability", "linear"):
            raise DataError(f"kind must be 'probability' or 'linear', not {kind!r}.")
        model, new = self.model, NewData(new_data, cases, counts, strata, offset, file_options)
        if new_data is None:
            new.refuse_without_data()
            values = model.fitted(is_linear=kind == "linear")
            return self._by_row(values, model.rows("predict()", are_read=False).row_index)
        if kind == "linear":
            rows = new_rows(self.design, new)
            return self._by_row(model.linear(rows), rows.row_index)
        sample = model.new_sample(new)
        return self._by_row(model.expected(sample, cases), sample.row_index)

    def _by_row(self, values: Floats, index: pd.Index[Any] | None) -> pd.Series:
        """A Series, or a frame with a column for each of several outcomes."""
        if values.ndim == 1:
            return pd.Series(values, index, copy=False)
        return pd.DataFrame(values, index, pd.Index(self.design.outcomes, name="outcome"), copy=False)  # type: ignore[return-value]

    def simulate(
        self,
        data: Data | ArrayLike | None = None,
        draws: int = 1,
        seed: Seed = 0,
        *,
        params: Mapping[str, float] | None = None,
        cases: RowValues | None = None,
        counts: RowValues | None = None,
        strata: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        file_options: FileOptions | None = None,
    ) -> pd.DataFrame:
        """Draw new outcomes from the fit, given each stratum's total.

        Strata are drawn independently, even if the fit has clusters. Quasi-Poisson counts have the fit's dispersion.
        With random terms, each draw gives every group new coefficients from the population.

        Args:
            data: The rows, in any form that `predict` takes. By default the fitted ones. If they have the outcome, each
                stratum keeps its number of cases, its events or its set of ranks.
            draws: How many times to draw all the outcomes.
            seed: An integer, a NumPy generator, or None for fresh randomness.
            params: Coefficients to use in place of the estimates, by name, such as `{"dose": 0.4}`.
            cases: As in `predict`.
            counts: Likewise. An outcome is then the number of cases among the row's individuals.
            strata: Likewise.
            offset: Likewise.
            file_options: Likewise.

        Returns:
            A row for each of the input's rows, and a column for each draw. A row that is left out is NaN.

        Examples:
            >>> fit.simulate(draws=3).sum().tolist()
            [83, 83, 83]

        References:
            Arratia and DeSalvo (2016). Probabilistic divide-and-conquer: a new exact simulation method, with integer
            partitions as an example. Combinatorics, Probability and Computing 25, 324.
        """
        return simulate(self.model, NewData(data, cases, counts, strata, offset, file_options), draws, seed, params)

    def residuals(self) -> pd.Series:
        """Observed less expected outcomes, added up over a ranking's choices or an ordered outcome's thresholds.

        Returns:
            A value for each row, with counts and weights applied, so that X'residuals is the score.

        Examples:
            >>> fit.residuals().round(3).tolist()[:2]
            [0.134, 0.328]

        References:
            Pregibon (1984). Data analytic methods for matched case-control studies. Biometrics 40, 639.
        """
        return self._by_row(self.model.residuals(), self.model.rows("residuals", are_read=False).row_index)

    def influence(self) -> Influence:
        """How much each stratum matters to the fit, to first order.

        Returns:
            Leverage, Cook's distance and dfbeta, by stratum.

        Examples:
            >>> fit.influence().leverage.sum().round(6).item()
            2.0

        References:
            Pregibon (1984). Data analytic methods for matched case-control studies. Biometrics 40, 639.
        """
        return Influence(*influence(self.model))

    def concordance(
        self,
        new_data: Data | ArrayLike | None = None,
        *,
        y: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        counts: RowValues | None = None,
        stratum_counts: RowValues | None = None,
        file_options: FileOptions | None = None,
    ) -> float:
        """The share of case-control pairs within strata in which the case has the higher predictor.

        Args:
            new_data: Other strata with their outcomes, in any form that `fit` takes, or `X` after `fit_arrays`. By
                default the fitted rows, which flatter the model: see `clogit.cross_validate`.
            y: After `fit_arrays`, the new rows' outcomes.
            strata: After `fit_arrays`, their labels.
            offset: After `fit_arrays` with an offset, their offsets.
            counts: As in `fit`, for the new rows. By default the fit's column, as for its sampling weights.
            stratum_counts: Likewise.
            file_options: As in `fit`.

        Returns:
            A share from 0 to 1, in which a tie counts a half.

        Examples:
            >>> round(fit.concordance(), 3)
            0.776

        References:
            Brentnall, Cuzick, Field and Duffy (2015). A concordance index for matched case-control studies with
            applications in cancer risk. Statistics in Medicine 34, 396.
        """
        return concordance(self.model, NewData(new_data, None, counts, strata, offset, file_options, y, stratum_counts))

    @property
    def intercepts(self) -> pd.Series:
        """An unconditional fit's intercepts, by stratum: -inf with no case, and inf with no control."""
        return self.model.intercepts

    @property
    def absorbed_effects(self) -> dict[str, pd.Series]:
        """The levels' estimates for each `absorb()`, without errors. Levels that the strata compare have a mean of 0.

        A level with no case or event has -inf, and one with no control inf. One that no stratum informs has NaN.
        """
        return self.model.absorbed_effects

    @cached_property
    def conditional(self) -> FitResult:
        """For an unconditional fit, the conditional fit to the same rows."""
        return result_of(self.model.conditional)

    def __reduce__(self) -> tuple[Any, ...]:
        settle(self)
        return result_of, (self.model,)


def result_of(model: Model) -> FitResult:
    result: FitResult = (model.result_type or model.options.family.result_type or FitResult)(model)
    return result


def fit_sample(sample: Sample) -> FitResult:
    estimates, solution = estimate_sample(sample)
    model_type = sample.options.family.model_type(sample.options.method) or Model
    return result_of(model_type(sample.design, estimates, sample, solution))
