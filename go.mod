module fabricprobe

go 1.26
