# The expected values of tests/sites/test_meta.py for examples/data/cities_simulated.csv: each city by gnm,
# and then REML by its definition, with all the cities in one vector. Run it from the root of the checkout.
library(gnm); library(splines)
options(digits = 10)
data <- read.csv("examples/data/cities_simulated.csv")
latitude <- read.csv("examples/data/cities.csv")$latitude
cities <- split(data, data$city)
exposure <- function(x, at) ns(at, knots = quantile(x, c(0.4, 0.8)), Boundary.knots = range(x))
lags <- ns(0:3, knots = 1, intercept = TRUE)
reduced <- lapply(cities, function(days) {
  basis <- do.call(cbind, apply(exposure(days$temp, days$temp), 2, function(x) embed(x, 4) %*% lags, simplify = FALSE))
  days$stratum <- factor(paste(days$month, days$weekday))
  fit <- gnm(deaths ~ basis, eliminate = stratum, family = quasipoisson, data = days[-(1:3), ], tolerance = 1e-10)
  sums <- diag(3) %x% t(colSums(lags))
  list(coef = c(sums %*% coef(fit)), vcov = sums %*% unclass(vcov(fit)) %*% t(sums))
})
y <- c(sapply(reduced, `[[`, "coef"))
S <- as.matrix(Matrix::bdiag(lapply(reduced, `[[`, "vcov")))
contrast <- function(x, at, reference) {
  rows <- exposure(x, c(reference, at))
  sweep(rows[-1, , drop = FALSE], 2, rows[1, ])
}
percentiles <- rowMeans(sapply(cities, function(days) quantile(days$temp, 0:100 / 100)))
for (Z in list(matrix(1, 12), cbind(1, latitude - mean(latitude)))) {
  X <- Z %x% diag(3)
  gls <- function(entries) {
    root <- matrix(0, 3, 3); root[lower.tri(root, TRUE)] <- entries
    between <- diag(12) %x% tcrossprod(root)
    W <- solve(S + between); V <- solve(t(X) %*% W %*% X); g <- V %*% t(X) %*% W %*% y; r <- y - X %*% g
    squares <- c(t(r) %*% W %*% r)
    list(g = g, V = V, squares = squares, blup = X %*% g + between %*% W %*% r,
         deviance = c(squares - determinant(W)$modulus - determinant(V)$modulus))
  }
  best <- optim(c(0.05, 0, 0, 0.05, 0, 0.05), function(x) gls(x)$deviance, method = "BFGS",
                control = list(reltol = 1e-15, maxit = 5000, ndeps = rep(1e-6, 6)))
  fit <- gls(best$par)
  w <- contrast(percentiles, percentiles[c(2, 100)], percentiles[51])
  first <- cities[[1]]$temp
  str(list(estimate = c(w %*% fit$g[1:3]), se = unname(sqrt(diag(w %*% fit$V[1:3, 1:3] %*% t(w)))),
           Q = gls(rep(0, 6))$squares, first_city = c(contrast(first, c(10, 30), 20) %*% fit$blup[1:3]),
           wald = if (ncol(Z) > 1) c(fit$g[4:6] %*% solve(fit$V[4:6, 4:6], fit$g[4:6]))), digits.d = 8)
}
