# Fits C5.0 to each table that c50.py sends, and classifies the rows whose class is missing.

# R could not remove its temporary folder if it were killed, and nothing here needs one.
unlink(tempdir(), recursive = TRUE)
invisible(loadNamespace("C50"))

answer <- function(...) {
  writeLines(c("", "BEGIN", ..., "END"))
  flush(stdout())
}
numbers <- function(lines) scan(text = lines, sep = ",", na.strings = "?", quiet = TRUE)

input <- file("stdin", "r")
answer(paste("C50", packageVersion("C50")), paste("R", getRversion()))
while (length(count <- readLines(input, 1)) > 0) {
  request <- readLines(input, as.integer(count))
  level_counts <- numbers(request[1])
  costs <- numbers(request[2])
  cells <- matrix(numbers(request[-(1:2)]), ncol = length(level_counts) + 1, byrow = TRUE)
  x <- as.data.frame(cells[, -ncol(cells), drop = FALSE])
  for (column in which(level_counts > 0)) {
    codes <- seq_len(level_counts[column]) - 1
    x[[column]] <- factor(x[[column]], codes, paste0("v", codes))
  }
  train <- seq_along(costs)
  y <- factor(cells[train, ncol(cells)], 0:1, c("no", "yes"))

  began <- Sys.time()
  model <- C50::C5.0(x[train, , drop = FALSE], y, weights = costs, control = C50::C5.0Control(seed = 0))
  seconds <- as.numeric(Sys.time() - began, units = "secs")
  if (!nzchar(model$tree)) stop(model$output)

  flags <- if (nrow(x) > length(train)) predict(model, x[-train, , drop = FALSE]) == "yes"
  answer(seconds, paste(as.integer(flags), collapse = ""), model$tree)
}
