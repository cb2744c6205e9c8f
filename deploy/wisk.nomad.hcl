# Workers whose count Nomad keeps, and a launcher that prunes dead ones from HAProxy.
#
#   nomad var put nomad/jobs/wisk @secrets.json    # {"Items": {"WISK_DATABASE_URL": …, "WISK_PROXY": …}}
#   nomad job run -var data=s3://bucket deploy/wisk.nomad.hcl

variable "data" {
  description = "The data root: an s3:// URL, or a folder that every client has"
  type        = string
}

variable "program" {
  description = "Where wisk is installed on the clients"
  default     = "/usr/local/bin/wisk"
}

variable "workers" {
  default = 3
}

variable "cpu_mhz" {
  default = 2000
}

variable "memory_mb" {
  default = 8192
}

locals {
  # Each item of the job's variable becomes an environment variable.
  secrets = <<-EOT
    {{ with nomadVar "nomad/jobs/wisk" }}{{ range .Tuples }}{{ .K }}={{ .V | toJSON }}
    {{ end }}{{ end }}
  EOT
}

job "wisk" {
  update {
    max_parallel = 1
    health_check = "task_states"
  }

  group "workers" {
    count = var.workers

    network {
      port "http" {}
      port "internal" {}
    }

    restart {
      attempts = 5
      interval = "1m"
      delay    = "1s"
      mode     = "delay"
    }

    task "worker" {
      driver       = "raw_exec"
      kill_signal  = "SIGTERM"
      kill_timeout = "30s"

      config {
        command = var.program
        args    = ["worker"]
      }

      env {
        WISK_DATA            = var.data
        WISK_LISTEN          = "${NOMAD_ADDR_http}"
        WISK_INTERNAL_LISTEN = "${NOMAD_ADDR_internal}"
        WISK_CACHE_DIR       = "${NOMAD_TASK_DIR}/cache"
        WISK_TOTAL_MEMORY    = floor(var.memory_mb * 3 / 4)
        WISK_BLOCK_MEMORY    = floor(var.memory_mb / 8)
      }

      template {
        data        = local.secrets
        destination = "secrets/env"
        env         = true
      }

      resources {
        cpu    = var.cpu_mhz
        memory = var.memory_mb
      }
    }
  }

  group "launcher" {
    task "launcher" {
      driver = "raw_exec"

      config {
        command = var.program
        args    = ["launcher", "--manager", "external"]
      }

      template {
        data        = local.secrets
        destination = "secrets/env"
        env         = true
      }

      resources {
        cpu    = 100
        memory = 128
      }
    }
  }
}
