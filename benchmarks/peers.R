# Times one R peer: Rscript peers.R PEER DATA.csv TERMS FAMILY.
# Prints "ready", then seconds, estimates and standard errors.
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[2], colClasses = sapply(read.csv(arguments[2], nrows = 1000), class))
model <- function(ending) as.formula(paste("y ~", arguments[3], ending))
fit <- switch(arguments[1],
  "R clogit" = { library(survival); function() clogit(model("+ strata(s)"), data) },
  "R clogistic" = { library(Epi); function() clogistic(model(""), strata = s, data = data) },
  "R fixest" = {
    library(fixest); setFixest_nthreads(0)
    if (arguments[4] == "poisson") function() fepois(model("| s"), data, notes = FALSE)
    else function() feglm(model("| s"), data, "logit", notes = FALSE)
  }
)
cat("ready\n"); flush(stdout())
best <- Inf
started <- Sys.time()
repeat {
  before <- Sys.time()
  result <- fit()
  errors <- sqrt(diag(vcov(result)))
  best <- min(best, as.numeric(Sys.time() - before, units = "secs"))
  if (as.numeric(Sys.time() - started, units = "secs") > 2) break
}
cat(sprintf("%.17g", c(best, coef(result), errors)), "\n")
