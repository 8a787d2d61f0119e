# Raise an error that lists any R packages that validation needs and that are not installed.
needed <- c("ROSE", "pROC", "brglm2", "sandwich", "Zelig", "kernlab", "survival", "survey",
            "rms", "cutpointr", "MASS", "rpart", "glmnet", "modeldata")
absent <- setdiff(needed, rownames(installed.packages()))
if (length(absent)) stop("R lacks ", toString(absent))
