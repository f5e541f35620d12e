# Writes the files of this folder: Rscript make.R
study <- data.frame(
  set = c(1L, 1L, 2L, 2L), case = c(TRUE, FALSE, NA, FALSE), dose = c(0.5, NA, -2.25, 10), n = c(3L, NA, 1L, 2L),
  town = c("Z\u00fcrich", NA, "NA", iconv("Malm\u00f6", "UTF-8", "latin1")),
  smoking = factor(c("never", "current", NA, "former"), c("never", "former", "current")),
  grade = factor(c(10, 2, 2, 1)), day = as.Date(c("2020-03-14", NA, "1900-01-01", "2020-03-15"))
)
saveRDS(study, "study.rds")
saveRDS(study, "version2.rds", version = 2, compress = FALSE)
saveRDS(study, "ascii.rds", ascii = TRUE, compress = FALSE)
save(study, file = "bzip2.rda", compress = "bzip2")
save(study, file = "xz.rda", compress = "xz")

towns <- data.frame(town = "Oslo", size = 7)
helper <- compiler::cmpfun(function(x) x + 1)
model <- lm(dose ~ set, study)
waves <- list(first = study[1:2, c("set", "n")], second = study[3:4, c("set", "n")])
save(towns, helper, model, study, waves, file = "workspace.RData")
saveRDS(matrix(1:4, 2), "matrix.rds")

# Columns as tibble, haven and bit64 store them, and as R itself stores some lazily.
kinds <- data.frame(row = 1:4)
kinds$text <- as.character(c(1L, NA, 3L, 100000L))
kinds$digits <- as.character(c(0.1, NA, 1234567.125, 1234567.25))
kinds$sorted <- sort(factor(c("b", "a", "b", "a"), c("b", "a")))
kinds$unknown <- addNA(factor(c("a", NA, "a", "b")))
kinds$scaled <- scale(c(1, 1, 3, 3), scale = FALSE)
kinds$time <- as.POSIXct("2020-03-14 23:30:00", tz = "America/New_York") + 0:3 * 3600
kinds$wait <- as.difftime(c(1, 25, 49, NA), units = "hours")
kinds$status <- structure(
  c(1, 2, 9, 1), labels = c(alive = 1, dead = 2, refused = 9), na_values = 9,
  class = c("haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double")
)
bits <- c(0L, 0x200000L, 1L, 0x200000L, 0L, NA, 7L, 0L) # 2^53, 2^53 + 1, NA and 7, low half first
kinds$id <- structure(readBin(writeBin(bits, raw(), endian = "little"), "double", 4, endian = "little"), class = "integer64")
kinds$both <- matrix(1:8, 4)
kinds$items <- list(1, 2, 3, 4)
class(kinds) <- c("tbl_df", "tbl", "data.frame")
saveRDS(kinds, "kinds.rds")

rated <- data.frame(person = c(1L, 1L, 1L, 2L, 2L, 2L, 3L, 3L, 3L), x = c(0, 1, 2, 2, 0, 1, 1, 3, 0))
rated$unordered <- factor(c("low", "high", "mid")[c(1, 2, 3, 2, 3, 1, 1, 3, 3)], c("low", "mid", "high"))
rated$ordered <- as.ordered(rated$unordered)
saveRDS(rated, "ordered.rds")

# What rdata would misread: falling sequences, text made from doubles, and a label on NA.
awkward <- data.frame(down = 4:1, level = gl(4, 1, labels = 4:1)[c(1, 2, 3, 1)], row.names = 8:5)
awkward$tenths <- as.character(c(3 * 0.1, 3 / 10, 1 / 3, -Inf))
awkward$long <- as.character(c(2^53, 2^53 - 1, 1e5, -0))
awkward$smoking <- structure(
  c(1L, NA, 2L, 1L), labels = c(never = 1L, former = 2L, refused = NA), class = c("haven_labelled", "vctrs_vctr", "integer")
)
Sys.setenv(TZ = "UTC")
awkward$utc <- as.POSIXct(c("2020-01-15", "2020-07-01", NA, "2020-01-16"))
Sys.setenv(TZ = "Europe/Berlin")
awkward$local <- as.POSIXct(c("2020-01-15", "2020-07-01", NA, "2020-01-16"))
saveRDS(awkward, "awkward.rds")

logistic <- glm(case ~ 1, binomial, study)
save(study, logistic, file = "with_glm.rda", compress = "xz")
