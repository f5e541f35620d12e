# Rscript timing.R PACKAGE DATA.csv SETUP.R CALL.R BUDGET, by the rule of timing.py.
# Prints "ready", and then a line with the least time and the numbers that the call gives.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(arguments[1], character.only = TRUE))
data <- read.csv(arguments[2])
invisible(capture.output(source(arguments[3])))
local({
  call <- parse(arguments[4])
  cat("ready\n"); flush(stdout())
  since <- function(time) as.numeric(Sys.time() - time, units = "secs")
  best <- Inf
  started <- Sys.time()
  repeat {
    before <- Sys.time()
    values <- eval(call, globalenv())
    best <- min(best, since(before))
    if (since(started) > as.numeric(arguments[5])) break
  }
  cat("\n", sprintf("%.17g", c(best, values)), "\n")
})
