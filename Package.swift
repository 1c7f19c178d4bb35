// swift-tools-version: 5.9
import PackageDescription

// scripts/release-apple fills these in. Without them the package takes what scripts/build-apple made.
let address = ""
let checksum = ""

let binary: Target =
    address.isEmpty
    ? .binaryTarget(name: "Fulmar", path: "sdk/apple/Fulmar.xcframework")
    : .binaryTarget(name: "Fulmar", url: address, checksum: checksum)

let package = Package(
    name: "Fulmar",
    platforms: [.iOS(.v15), .macOS(.v12)],
    products: [.library(name: "Fulmar", targets: ["Fulmar"])],
    targets: [binary]
)
