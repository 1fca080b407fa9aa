//! The few calls of XGBoost's C API that we need.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use serde_json::json;

use crate::error::{Error, Result};
use crate::features::matrix::Matrix;

type Handle = *mut c_void;

unsafe extern "C" {
    fn XGBGetLastError() -> *const c_char;
    fn XGBSetGlobalConfig(config: *const c_char) -> c_int;
    fn XGProxyDMatrixCreate(out: *mut Handle) -> c_int;
    fn XGProxyDMatrixSetDataDense(proxy: Handle, array: *const c_char) -> c_int;
    fn XGQuantileDMatrixCreateFromCallback(
        iterator: *mut c_void,
        proxy: Handle,
        reference: Handle,
        reset: unsafe extern "C" fn(*mut c_void),
        next: unsafe extern "C" fn(*mut c_void) -> c_int,
        config: *const c_char,
        out: *mut Handle,
    ) -> c_int;
    fn XGDMatrixSetInfoFromInterface(matrix: Handle, field: *const c_char, array: *const c_char) -> c_int;
    fn XGDMatrixFree(matrix: Handle) -> c_int;
    fn XGBoosterCreate(matrices: *const Handle, count: u64, out: *mut Handle) -> c_int;
    fn XGBoosterSetParam(booster: Handle, name: *const c_char, value: *const c_char) -> c_int;
    fn XGBoosterUpdateOneIter(booster: Handle, round: c_int, matrix: Handle) -> c_int;
    fn XGBoosterEvalOneIter(
        booster: Handle,
        round: c_int,
        matrices: *mut Handle,
        names: *mut *const c_char,
        count: u64,
        out: *mut *const c_char,
    ) -> c_int;
    fn XGBoosterSlice(booster: Handle, begin: c_int, end: c_int, step: c_int, out: *mut Handle) -> c_int;
    fn XGBoosterSaveModelToBuffer(
        booster: Handle,
        config: *const c_char,
        length: *mut u64,
        out: *mut *const u8,
    ) -> c_int;
    fn XGBoosterFree(booster: Handle) -> c_int;
}

fn check(status: c_int) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: XGBoost keeps this thread's last message until its next error.
    let message = unsafe { CStr::from_ptr(XGBGetLastError()) }.to_string_lossy();
    Err(Error::Xgboost(message.lines().next().unwrap_or_default().to_owned()))
}

fn created(create: impl FnOnce(*mut Handle) -> c_int) -> Result<Handle> {
    let mut handle = ptr::null_mut();
    check(create(&raw mut handle)).map(|()| handle)
}

fn c_text(text: impl ToString) -> CString {
    CString::new(text.to_string()).unwrap_or_default()
}

/// NumPy's array interface, by which XGBoost borrows `values`.
fn array(values: &[f32], width: usize) -> CString {
    c_text(
        json!({"data": [values.as_ptr() as usize, true], "shape": [values.len() / width, width], "typestr": "<f4", "version": 3}),
    )
}

/// Lets calls from this thread use that many threads. XGBoost shares libtorch's OpenMP, which we
/// otherwise hold to one.
pub fn use_threads(threads: usize) -> Result<()> {
    // SAFETY: XGBoost only reads the text.
    check(unsafe { XGBSetGlobalConfig(c_text(json!({"nthread": threads})).as_ptr()) })
}

/// Rows as bins of their features.
pub struct Binned(Handle);

struct OneBatch {
    proxy: Handle,
    array: CString,
    given: bool,
}

unsafe extern "C" fn reset(batch: *mut c_void) {
    // SAFETY: `Binned::new` passes a live `OneBatch`.
    unsafe { (*batch.cast::<OneBatch>()).given = false }
}

unsafe extern "C" fn next(batch: *mut c_void) -> c_int {
    // SAFETY: as in `reset`; the rows that the array names outlive that call too.
    unsafe {
        let batch = &mut *batch.cast::<OneBatch>();
        c_int::from(
            !std::mem::replace(&mut batch.given, true)
                && XGProxyDMatrixSetDataDense(batch.proxy, batch.array.as_ptr()) == 0,
        )
    }
}

impl Binned {
    /// `like` gives the bins, for rows that are not trained on.
    pub fn new(rows: &Matrix, like: Option<&Self>, bins: usize, threads: usize) -> Result<Self> {
        let config = c_text(format!(r#"{{"missing": NaN, "nthread": {threads}, "max_bin": {bins}}}"#));
        let reference = like.map_or(ptr::null_mut(), |like| like.0);
        // SAFETY: every pointer is live until the call returns, and XGBoost keeps none of them.
        unsafe {
            let proxy = Self(created(|out| XGProxyDMatrixCreate(out))?);
            let mut batch = OneBatch { proxy: proxy.0, array: array(&rows.values, rows.width), given: false };
            created(|out| {
                XGQuantileDMatrixCreateFromCallback(
                    (&raw mut batch).cast(),
                    proxy.0,
                    reference,
                    reset,
                    next,
                    config.as_ptr(),
                    out,
                )
            })
            .map(Self)
        }
    }

    /// Sets `label` or `weight`, with `width` values for each row.
    pub fn set(&self, field: &CStr, values: &[f32], width: usize) -> Result<()> {
        // SAFETY: XGBoost copies the values.
        check(unsafe { XGDMatrixSetInfoFromInterface(self.0, field.as_ptr(), array(values, width).as_ptr()) })
    }
}

impl Drop for Binned {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and a booster that uses it holds a reference of its own.
        unsafe { XGDMatrixFree(self.0) };
    }
}

pub struct Booster(Handle);

// In every call below the handles are live, and results are copied before the thread's next call.
impl Booster {
    pub fn new(matrices: &[&Binned], parameters: &[(&str, String)]) -> Result<Self> {
        let handles: Vec<Handle> = matrices.iter().map(|matrix| matrix.0).collect();
        let mut booster = Self(created(|out| unsafe { XGBoosterCreate(handles.as_ptr(), handles.len() as u64, out) })?);
        parameters.iter().try_for_each(|(name, value)| booster.set(name, value))?;
        Ok(booster)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        check(unsafe { XGBoosterSetParam(self.0, c_text(name).as_ptr(), c_text(value).as_ptr()) })
    }

    pub fn boost(&mut self, round: usize, rows: &Binned) -> Result<()> {
        check(unsafe { XGBoosterUpdateOneIter(self.0, round as c_int, rows.0) })
    }

    /// The objective's own metric on `rows`.
    pub fn loss(&mut self, round: usize, rows: &Binned) -> Result<f64> {
        let (mut matrix, mut name, mut report) = (rows.0, c"rows".as_ptr(), ptr::null());
        check(unsafe {
            XGBoosterEvalOneIter(self.0, round as c_int, &raw mut matrix, &raw mut name, 1, &raw mut report)
        })?;
        let report = unsafe { CStr::from_ptr(report) }.to_string_lossy();
        report
            .rsplit(':')
            .next()
            .and_then(|loss| loss.parse().ok())
            .ok_or_else(|| Error::Xgboost(format!("no loss in `{report}`")))
    }

    pub fn first(&self, rounds: usize) -> Result<Self> {
        created(|out| unsafe { XGBoosterSlice(self.0, 0, rounds as c_int, 1, out) }).map(Self)
    }

    pub fn save(&self, config: &CStr) -> Result<Vec<u8>> {
        let (mut length, mut bytes) = (0, ptr::null());
        check(unsafe { XGBoosterSaveModelToBuffer(self.0, config.as_ptr(), &raw mut length, &raw mut bytes) })?;
        Ok(unsafe { std::slice::from_raw_parts(bytes, length as usize) }.to_vec())
    }
}

impl Drop for Booster {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { XGBoosterFree(self.0) };
    }
}
