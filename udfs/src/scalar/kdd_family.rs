use datafusion::arrow::datatypes::DataType;

use super::{Function, label, map_text};
use crate::Doc;

pub const FUNCTION: Function = Function {
    doc: Doc {
        name: "kdd_family",
        syntax: "kdd_family(label)",
        description: "The family of a KDD99 or NSL-KDD attack name: `dos`, `probe`, `r2l` or `u2r`. Any other label is \
            only normalised, so `normal.` becomes `benign`.",
    },
    arguments: 1..=1,
    returns: DataType::Utf8,
    kernel: |arguments| map_text(&arguments[0], family),
};

fn family(label: &str) -> Option<String> {
    let name = label::normalize(label, None)?;
    let family = match name.as_str() {
        "apache2" | "back" | "land" | "mailbomb" | "neptune" | "pod" | "processtable" | "smurf" | "teardrop"
        | "udpstorm" => "dos",
        "ipsweep" | "mscan" | "nmap" | "portsweep" | "saint" | "satan" => "probe",
        "ftp_write" | "guess_passwd" | "imap" | "multihop" | "named" | "phf" | "sendmail" | "snmpgetattack"
        | "snmpguess" | "spy" | "warezclient" | "warezmaster" | "worm" | "xlock" | "xsnoop" => "r2l",
        "buffer_overflow" | "httptunnel" | "loadmodule" | "perl" | "ps" | "rootkit" | "sqlattack" | "xterm" => "u2r",
        other => other,
    };
    Some(family.to_owned())
}
