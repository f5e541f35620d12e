# The Electricity data of R's mlogit package, with a row for each supplier. From the checkout's root:
#
#     Rscript tests/datasets/mixed/electricity.R > tests/datasets/mixed/electricity.csv

data("Electricity", package = "mlogit")
by_supplier <- function(attribute) c(t(Electricity[paste0(attribute, 1:4)]))
long <- data.frame(
  group = rep(Electricity$id, each = 4),
  stratum = rep(seq_len(nrow(Electricity)), each = 4),
  y = as.integer(rep(Electricity$choice, each = 4) == 1:4),
  sapply(c("pf", "cl", "loc", "wk", "tod", "seas"), by_supplier)
)
write.csv(long, stdout(), row.names = FALSE, quote = FALSE)
