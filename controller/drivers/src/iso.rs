//! Writes an ISO 9660 image (ECMA-119) of a few files in one directory, for a VM to read its user data from. Linux
//! shows upper-case names in lower case and takes a hyphen in them, so it needs no extension.

const SECTOR: usize = 2048;

/// Sectors. Each directory takes one, and the files follow.
const DESCRIPTOR: usize = 16;
const TERMINATOR: usize = 17;
const PATHS_LITTLE_ENDIAN: usize = 18;
const PATHS_BIG_ENDIAN: usize = 19;
const ROOT: usize = 20;
/// Linux reads ahead on a CD, and fails if that passes the end.
const PADDING: usize = 150;

/// `path` leads from the root to the files, which are in the order of their names.
pub fn image(label: &str, path: &[&str], files: &[(&str, &[u8])]) -> Vec<u8> {
    let directories = Vec::from_iter(["\0"].iter().chain(path).map(|name| name.as_bytes()));
    let mut next = ROOT + directories.len();
    let sectors = next + files.iter().map(|(_, data)| data.len().div_ceil(SECTOR)).sum::<usize>() + PADDING;
    let mut image = vec![0; sectors * SECTOR];
    let mut put = |sector: usize, bytes: &[u8]| image[sector * SECTOR..][..bytes.len()].copy_from_slice(bytes);

    let paths = path_table(&directories, u32::to_le_bytes, u16::to_le_bytes);
    put(DESCRIPTOR, &descriptor(label, sectors, paths.len()));
    put(TERMINATOR, b"\xffCD001\x01");
    put(PATHS_LITTLE_ENDIAN, &paths);
    put(PATHS_BIG_ENDIAN, &path_table(&directories, u32::to_be_bytes, u16::to_be_bytes));
    let mut listing = Vec::new();
    for (name, data) in files {
        listing.extend(record(format!("{name}.;1").as_bytes(), next, data.len(), false));
        put(next, data);
        next += data.len().div_ceil(SECTOR);
    }
    for depth in 0..directories.len() {
        let within = directories.get(depth + 1).map_or_else(|| listing.clone(), |name| directory(name, depth + 1));
        put(ROOT + depth, &[directory(b"\0", depth), directory(b"\x01", depth.saturating_sub(1)), within].concat());
    }
    image
}

fn descriptor(label: &str, sectors: usize, path_table_size: usize) -> Vec<u8> {
    let mut bytes = vec![0; SECTOR];
    let mut put = |offset: usize, field: &[u8]| bytes[offset..][..field.len()].copy_from_slice(field);
    put(0, b"\x01CD001\x01");
    // The names of the system and the volume, and further on those of its makers.
    put(8, &[b' '; 64]);
    put(40, label.as_bytes());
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

fn path_table(directories: &[&[u8]], long: fn(u32) -> [u8; 4], short: fn(u16) -> [u8; 2]) -> Vec<u8> {
    let entry = |(depth, name): (usize, &[u8])| {
        // Entries count from 1, and the root is its own parent.
        let (sector, parent) = (long((ROOT + depth) as u32), short(depth.max(1) as u16));
        even([&[name.len() as u8, 0][..], &sector, &parent, name].concat())
    };
    directories.iter().copied().enumerate().flat_map(entry).collect()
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
