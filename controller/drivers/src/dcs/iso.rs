//! Writes the one ISO 9660 image (ECMA-119) that Ignition looks for: labelled `config-2`, with
//! `openstack/latest/user_data`. Linux shows its upper-case names in lower case, so it needs no extension.

const SECTOR: usize = 2048;
const LABEL: &[u8] = b"config-2";
/// The root, and each directory within the one before it.
const DIRECTORIES: [&[u8]; 3] = [b"\0", b"OPENSTACK", b"LATEST"];
const FILE: &[u8] = b"USER_DATA.;1";

/// Sectors. Each directory takes one.
const DESCRIPTOR: usize = 16;
const TERMINATOR: usize = 17;
const PATHS_LITTLE_ENDIAN: usize = 18;
const PATHS_BIG_ENDIAN: usize = 19;
const ROOT: usize = 20;
const DATA: usize = ROOT + DIRECTORIES.len();
/// Linux reads ahead on a CD, and fails if that passes the end.
const PADDING: usize = 150;

pub fn config_drive(user_data: &[u8]) -> Vec<u8> {
    let sectors = DATA + user_data.len().div_ceil(SECTOR) + PADDING;
    let mut image = vec![0; sectors * SECTOR];
    let mut put = |sector: usize, bytes: &[u8]| image[sector * SECTOR..][..bytes.len()].copy_from_slice(bytes);

    let paths = path_table(u32::to_le_bytes, u16::to_le_bytes);
    put(DESCRIPTOR, &descriptor(sectors, paths.len()));
    put(TERMINATOR, b"\xffCD001\x01");
    put(PATHS_LITTLE_ENDIAN, &paths);
    put(PATHS_BIG_ENDIAN, &path_table(u32::to_be_bytes, u16::to_be_bytes));
    for depth in 0..DIRECTORIES.len() {
        let child = match DIRECTORIES.get(depth + 1) {
            Some(name) => directory(name, depth + 1),
            None => record(FILE, DATA, user_data.len(), false),
        };
        put(ROOT + depth, &[directory(b"\0", depth), directory(b"\x01", depth.saturating_sub(1)), child].concat());
    }
    put(DATA, user_data);
    image
}

fn descriptor(sectors: usize, path_table_size: usize) -> Vec<u8> {
    let mut bytes = vec![0; SECTOR];
    let mut put = |offset: usize, field: &[u8]| bytes[offset..][..field.len()].copy_from_slice(field);
    put(0, b"\x01CD001\x01");
    // The names of the system and the volume, and further on those of its makers.
    put(8, &[b' '; 64]);
    put(40, LABEL);
    put(190, &[b' '; 623]);
    put(80, &both_32(sectors));
    // Volume 1 of a set of 1.
    put(120, &[both_16(1), both_16(1), both_16(SECTOR as u16)].concat());
    put(132, &both_32(path_table_size));
    put(140, &(PATHS_LITTLE_ENDIAN as u32).to_le_bytes());
    put(148, &(PATHS_BIG_ENDIAN as u32).to_be_bytes());
    put(156, &directory(b"\0", 0));
    // Four dates that are not given, and the version of the file structure.
    put(813, &b"0000000000000000\0".repeat(4));
    put(881, &[1]);
    bytes
}

fn path_table(long: fn(u32) -> [u8; 4], short: fn(u16) -> [u8; 2]) -> Vec<u8> {
    let entry = |(depth, name): (usize, &[u8])| {
        // Entries count from 1, and the root is its own parent.
        let (sector, parent) = (long((ROOT + depth) as u32), short(depth.max(1) as u16));
        even([&[name.len() as u8, 0][..], &sector, &parent, name].concat())
    };
    DIRECTORIES.into_iter().enumerate().flat_map(entry).collect()
}

fn directory(name: &[u8], depth: usize) -> Vec<u8> {
    record(name, ROOT + depth, SECTOR, true)
}

fn record(name: &[u8], sector: usize, size: usize, is_directory: bool) -> Vec<u8> {
    let (new_year_2000, flags) = ([100, 1, 1, 0, 0, 0, 0], [if is_directory { 2 } else { 0 }, 0, 0]);
    let fields: [&[u8]; 8] =
        [&[0, 0], &both_32(sector), &both_32(size), &new_year_2000, &flags, &both_16(1), &[name.len() as u8], name];
    let mut bytes = even(fields.concat());
    bytes[0] = bytes.len() as u8;
    bytes
}

fn even(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(2), 0);
    bytes
}

fn both_32(number: usize) -> Vec<u8> {
    [(number as u32).to_le_bytes(), (number as u32).to_be_bytes()].concat()
}

fn both_16(number: u16) -> Vec<u8> {
    [number.to_le_bytes(), number.to_be_bytes()].concat()
}
