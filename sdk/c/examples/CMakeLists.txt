# A project of its own, which finds Fulmar where it was installed.
cmake_minimum_required(VERSION 3.16)
project(fulmar_examples LANGUAGES C CXX)

find_package(fulmar 0.1 REQUIRED)

add_executable(fetch fetch.c)
target_link_libraries(fetch PRIVATE fulmar::fulmar)

add_executable(gallery gallery.cpp)
target_compile_features(gallery PRIVATE cxx_std_17)
target_link_libraries(gallery PRIVATE fulmar::static)
