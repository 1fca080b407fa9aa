//! Where tensors live.

use std::path::Path;
use std::str::FromStr;
use std::sync::OnceLock;

use libloading::Library;
use tch::{Cuda, Device};

use crate::error::{Error, Result};

/// The value of `--device`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for Choice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            other => other
                .strip_prefix("cuda:")
                .and_then(|index| index.parse().ok())
                .map(Self::Cuda)
                .ok_or("write auto, cpu, cuda or cuda:N"),
        }
    }
}

impl Choice {
    /// Call it before the first tensor is made.
    pub fn resolve(self) -> Result<Device> {
        // Our own threads call libtorch, so its pool would only compete with them.
        tch::set_num_threads(1);
        match self {
            Self::Cpu => Ok(Device::Cpu),
            Self::Auto => Ok(cuda_devices().as_ref().map_or(Device::Cpu, |_| Device::Cuda(0))),
            Self::Cuda(index) => match cuda_devices() {
                Ok(count) if index < *count => Ok(Device::Cuda(index)),
                Ok(count) => Err(Error::Device(format!(
                    "there is no CUDA device {index}; this machine has {count}, numbered from 0"
                ))),
                Err(cause) => {
                    Err(Error::Device(format!("CUDA is not available: {cause}; use --device cpu or --device auto")))
                }
            },
        }
    }
}

/// The linker drops libtorch's CUDA half, since no symbol of ours names it, so it is loaded here.
fn cuda_devices() -> &'static Result<usize, String> {
    static DEVICES: OnceLock<Result<usize, String>> = OnceLock::new();
    // SAFETY: these libraries' initialisers only register themselves, and they are never unloaded.
    let load = |name: &Path| unsafe { Library::new(name) }.map(std::mem::forget);
    DEVICES.get_or_init(|| {
        load("libcuda.so.1".as_ref()).map_err(|_| "no NVIDIA driver is installed")?;
        load("libtorch_cuda.so".as_ref()).map_err(|error| {
            tracing::warn!(
                "an NVIDIA driver is installed, but libtorch's CUDA libraries are not; `make cuda` adds them"
            );
            error.to_string()
        })?;
        usize::try_from(Cuda::device_count())
            .ok()
            .filter(|&count| count > 0)
            .ok_or_else(|| "the driver shows no usable device".to_owned())
    })
}
