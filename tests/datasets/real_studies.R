# R's answers for the data in examples/data. From the checkout's root:
#
#     Rscript tests/datasets/real_studies.R > tests/datasets/real_studies.csv

library(survival)
library(splines)

read <- function(name) read.csv(file.path("examples/data", name), na.strings = "")
tight <- coxph.control(eps = 1e-12, toler.chol = 1e-13, iter.max = 100)
show <- function(study, quantity, values) {
  terms <- if (is.null(names(values))) "" else names(values)
  cat(sprintf('%s,%s,"%s",%.17g\n', study, quantity, terms, values), sep = "")
}

conditional <- function(study, formula, data) {
  fit <- clogit(formula, data, control = tight, x = TRUE)
  show(study, "estimate", coef(fit))
  show(study, "std_error", sqrt(diag(vcov(fit))))
  show(study, "loglik", c(null = fit$loglik[1], fitted = fit$loglik[2]))
  show(study, "tests", c(lr = 2 * diff(fit$loglik), wald = unname(fit$wald.test), score = fit$score))
  invisible(fit)
}

# A dummy for each stratum that has a case and a control.
unconditional <- function(study, formula, data, stratum) {
  data <- na.omit(data)
  share <- ave(data[[all.vars(formula)[1]]], data[[stratum]])
  data <- data[share > 0 & share < 1, ]
  data$dummy <- factor(data[[stratum]])
  fit <- glm(update(formula, . ~ . + dummy), binomial, data, control = list(epsilon = 1e-14, maxit = 100))
  show(study, "unconditional", coef(fit)[!grepl("Intercept|dummy", names(coef(fit)))])
}

# clogit has no sandwich for its exact likelihood, so each stratum's score and information come from listing its case
# sets. CR2 and Satterthwaite's degrees of freedom are equations (20) and (21) of docs/mathematics.md.
clustered <- function(study, fit, y, strata, clusters) {
  moments <- function(rows) {
    x <- fit$x[rows, , drop = FALSE]
    totals <- combn(length(rows), sum(y[rows]), function(set) colSums(x[set, , drop = FALSE]))
    odds <- exp(drop(coef(fit) %*% totals))
    total <- cov.wt(t(totals), odds / sum(odds), method = "ML")
    list(score = drop(y[rows] %*% x) - total$center, information = total$cov)
  }
  add <- function(parts) Reduce(function(a, b) Map(`+`, a, b), parts)
  power <- function(m, exponent) with(eigen(m, symmetric = TRUE), vectors %*% (values^exponent * t(vectors)))

  informative <- Filter(function(rows) all(0:1 %in% y[rows]), split(seq_along(y), strata))
  cluster_of <- clusters[sapply(informative, `[`, 1)]
  by_cluster <- lapply(split(lapply(informative, moments), cluster_of), add)
  root <- power(add(by_cluster)$information, -1 / 2)
  bread <- function(part) root %*% power(diag(nrow(root)) - root %*% part$information %*% root, -1 / 2) %*% root
  # The scores sum to 0 at the estimate, so they need no centring.
  adjusted <- sapply(by_cluster, function(part) bread(part) %*% part$score)
  df <- sapply(seq_len(nrow(root)), function(j) {
    leverages <- lapply(by_cluster, function(part) root %*% part$information %*% root)
    u <- sapply(leverages, function(h) power(diag(nrow(root)) - h, -1 / 2) %*% root[, j])
    g <- sapply(seq_along(leverages), function(c) leverages[[c]] %*% u[, c])
    p <- diag(colSums(u * g)) - crossprod(g)
    sum(diag(p))^2 / sum(p^2)
  })
  show(study, "clustered", setNames(sqrt(rowSums(adjusted^2)), names(coef(fit))))
  show(study, "clustered_df", setNames(df, names(coef(fit))))
}

cat("study,quantity,term,value\n")

infert <- read("infert.csv")
fit <- conditional("infert", case ~ factor(spontaneous) + factor(induced) + strata(stratum), infert)
unconditional("infert", case ~ factor(spontaneous) + factor(induced), infert, "stratum")
clustered("infert", fit, infert$case, infert$stratum, infert$stratum)

bdendo <- na.omit(read("bdendo.csv"))
fit <- conditional("bdendo", d ~ gall * est + hyp + ob + strata(set), bdendo)
unconditional("bdendo", d ~ gall * est + hyp + ob, bdendo, "set")
clustered("bdendo", fit, bdendo$d, bdendo$set, bdendo$set)

men <- read("wagepan_union.csv")
fit <- conditional("wagepan", union ~ married + lwage + hours + poorhlth + factor(year) + strata(nr), men)
unconditional("wagepan", union ~ married + lwage + hours + poorhlth + factor(year), men, "nr")
clustered("wagepan", fit, men$union, men$nr, men$nr)

esoph <- read("esoph_grouped.csv")
esoph <- esoph[rep(seq_len(nrow(esoph)), esoph$n), ]
conditional("esoph", case ~ factor(alc) + factor(tob) + strata(agegp), esoph)
unconditional("esoph", case ~ factor(alc) + factor(tob), esoph, "agegp")

# Each death of 1995 is written out, and its referent days are found here too, by a join on month and weekday.
daily <- subset(read("chicago.csv"), year == 1995)
deaths <- daily[rep(seq_len(nrow(daily)), daily$death), c("date", "month", "weekday")]
deaths$event <- seq_len(nrow(deaths))
days <- merge(deaths, daily, by = c("month", "weekday"))
days$case <- as.integer(days$date.x == days$date.y)
fit <- conditional("chicago", case ~ ns(temp, knots = c(5, 20), Boundary.knots = c(-20, 34)) + o3 + strata(event), days)
clustered("chicago", fit, days$case, days$event, days$month)
